// The types and constants of GASPI. Their widths, values and fields are those that GPI-2's programs
// expect.
#ifndef KEEL_GASPI_TYPES_H
#define KEEL_GASPI_TYPES_H

// NOLINTBEGIN(modernize-use-using,readability-identifier-naming): C, with the standard's names

typedef unsigned short gaspi_rank_t;
typedef unsigned char gaspi_group_t;
typedef unsigned char gaspi_queue_id_t;
typedef unsigned char gaspi_segment_id_t;
typedef unsigned int gaspi_notification_id_t;
typedef unsigned int gaspi_statistic_counter_t;

typedef unsigned int gaspi_number_t;
typedef unsigned long gaspi_size_t;
typedef unsigned long gaspi_offset_t;
typedef unsigned long gaspi_atomic_value_t;
/// Zero means that nothing has been notified.
typedef unsigned int gaspi_notification_t;

/// Milliseconds, `GASPI_TEST` or `GASPI_BLOCK`.
typedef unsigned long gaspi_timeout_t;
/// Milliseconds.
typedef float gaspi_time_t;
typedef unsigned long gaspi_cycles_t;

typedef void* gaspi_pointer_t;
typedef void* gaspi_const_pointer_t;
typedef void* gaspi_reduce_state_t;
typedef char* gaspi_string_t;
typedef int gaspi_memory_description_t;

typedef char gaspi_char;
typedef short gaspi_short;
typedef int gaspi_int;
typedef long gaspi_long;
typedef unsigned char gaspi_uchar;
typedef unsigned short gaspi_ushort;
typedef unsigned int gaspi_uint;
typedef unsigned long gaspi_ulong;
typedef float gaspi_float;
typedef double gaspi_double;

/// Do what can be done without waiting.
static const gaspi_timeout_t GASPI_TEST __attribute__((unused)) = 0;
/// Wait for success or an error.
static const gaspi_timeout_t GASPI_BLOCK __attribute__((unused)) = ~0UL;
/// Every rank. It is committed from the start.
static const gaspi_group_t GASPI_GROUP_ALL __attribute__((unused)) = 0;

/// `gaspi_error_str` describes each.
typedef enum {
  GASPI_ERROR = -1,
  GASPI_SUCCESS,
  GASPI_TIMEOUT,
  GASPI_ERR_EMFILE,
  GASPI_ERR_ENV,
  GASPI_ERR_SN_PORT,
  GASPI_ERR_CONFIG,
  GASPI_ERR_NOINIT,
  GASPI_ERR_INITED,
  GASPI_ERR_NULLPTR,
  GASPI_ERR_INV_SEGSIZE,
  GASPI_ERR_INV_SEG,
  GASPI_ERR_INV_GROUP,
  GASPI_ERR_INV_RANK,
  GASPI_ERR_INV_QUEUE,
  GASPI_ERR_INV_LOC_OFF,
  GASPI_ERR_INV_REM_OFF,
  GASPI_ERR_INV_COMMSIZE,
  GASPI_ERR_INV_NOTIF_VAL,
  GASPI_ERR_INV_NOTIF_ID,
  GASPI_ERR_INV_NUM,
  GASPI_ERR_INV_SIZE,
  GASPI_ERR_MANY_SEG,
  GASPI_ERR_MANY_GRP,
  GASPI_QUEUE_FULL,
  GASPI_ERR_UNALIGN_OFF,
  GASPI_ERR_ACTIVE_COLL,
  GASPI_ERR_DEVICE,
  GASPI_ERR_SN,
  GASPI_ERR_MEMALLOC
} gaspi_return_t;

typedef enum { GASPI_STATE_HEALTHY, GASPI_STATE_CORRUPT } gaspi_state_t;
/// One `gaspi_state_t` for each rank.
typedef gaspi_state_t* gaspi_state_vector_t;

/// Allocated segments are zeroed under either policy.
typedef enum {
  GASPI_MEM_UNINITIALIZED,
  GASPI_MEM_INITIALIZED,
  GASPI_ALLOC_DEFAULT = GASPI_MEM_UNINITIALIZED
} gaspi_alloc_t;

typedef enum { GASPI_OP_MIN, GASPI_OP_MAX, GASPI_OP_SUM } gaspi_operation_t;

typedef enum {
  GASPI_TYPE_INT,
  GASPI_TYPE_UINT,
  GASPI_TYPE_FLOAT,
  GASPI_TYPE_DOUBLE,
  GASPI_TYPE_LONG,
  GASPI_TYPE_ULONG
} gaspi_datatype_t;

/// Combines `count` elements of `left`, which stems from the lower ranks, with those of `right`. It
/// must be associative. After `GASPI_TIMEOUT`, it gets the same operands again.
typedef gaspi_return_t (*gaspi_reduce_operation_t)(gaspi_pointer_t left, gaspi_pointer_t right,
                                                   gaspi_pointer_t result,
                                                   gaspi_reduce_state_t state, gaspi_number_t count,
                                                   gaspi_size_t element_size,
                                                   gaspi_timeout_t timeout);

typedef enum {
  GASPI_STATISTIC_ARGUMENT_NONE,
  GASPI_STATISTIC_ARGUMENT_RANK
} gaspi_statistic_argument_t;

typedef enum {
  GASPI_IB,
  GASPI_ROCE,
  GASPI_ETHERNET,
  GASPI_GEMINI,
  GASPI_ARIES,
  GASPI_OFI
} gaspi_network_t;

typedef enum {
  GASPI_TOPOLOGY_NONE,
  GASPI_TOPOLOGY_STATIC,
  GASPI_TOPOLOGY_DYNAMIC
} gaspi_topology_t;

/// Stored, and otherwise ignored: the `KEEL_*` variables choose transports and interfaces.
typedef struct {
  gaspi_network_t network_type;
  struct {
    struct {
      gaspi_int netdev_id;
      gaspi_uint mtu;
      gaspi_uint port_check;
    } ib;
    struct {
      gaspi_uint port;
    } tcp;
    struct {
      int use_shm;
      int provider_info;
      int progress_auto;
    } ofi;
  } params;
} gaspi_dev_config_t;

/// Fields with no comment are stored, and otherwise ignored.
typedef struct gaspi_config {
  gaspi_uint logger;  ///< Whether to report the death of a rank on standard error.
  gaspi_uint sn_port;
  gaspi_uint net_info;  ///< Whether to print each connection's transport at the start.
  gaspi_uint user_net;
  gaspi_int sn_persistent;
  gaspi_timeout_t sn_timeout;
  gaspi_dev_config_t dev_config;
  gaspi_network_t network;
  gaspi_uint queue_size_max;        ///< Requests that fill a queue until the next wait.
  gaspi_uint queue_num;             ///< Queues at the start, up to `gaspi_queue_max`.
  gaspi_number_t group_max;         ///< Up to 256, with `GASPI_GROUP_ALL`.
  gaspi_number_t segment_max;       ///< Up to 256. IDs are below it.
  gaspi_size_t transfer_size_max;   ///< Bytes of one read or write.
  gaspi_number_t notification_num;  ///< Notifications of each segment.
  gaspi_number_t passive_queue_size_max;
  gaspi_number_t passive_transfer_size_max;  ///< Bytes of one passive message.
  gaspi_size_t allreduce_buf_size;           ///< See `gaspi_allreduce_buf_size`.
  gaspi_number_t allreduce_elem_max;         ///< Elements of one `gaspi_allreduce`.
  gaspi_number_t rw_list_elem_max;           ///< Elements of one list.
  gaspi_topology_t build_infrastructure;
  void* user_defined;
} gaspi_config_t;

// NOLINTEND(modernize-use-using,readability-identifier-naming)

#endif
