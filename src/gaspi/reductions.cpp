// The barrier, and reductions with built-in and users' operations.
#include <type_traits>

#include "gaspi/groups.hpp"

namespace keel::gaspi {
namespace {

template <class T>
T apply_operation(gaspi_operation_t operation, T left, T right) {
  if (operation == GASPI_OP_MIN) return std::min(left, right);
  if (operation == GASPI_OP_MAX) return std::max(left, right);
  if constexpr (std::is_integral_v<T>) {
    using Wrapping = std::make_unsigned_t<T>;
    return static_cast<T>(static_cast<Wrapping>(left) + static_cast<Wrapping>(right));
  } else {
    return left + right;
  }
}

template <class T>
void combine_elements(gaspi_operation_t operation, const void* left, const void* right,
                      void* result, std::size_t count) {
  const T* first = static_cast<const T*>(left);
  std::transform(first, first + count, static_cast<const T*>(right), static_cast<T*>(result),
                 [=](T one, T other) { return apply_operation(operation, one, other); });
}

struct Datatype {
  std::size_t size_bytes;
  void (*combine)(gaspi_operation_t, const void*, const void*, void*, std::size_t);
};

template <class... T>
constexpr std::array<Datatype, sizeof...(T)> describe_types{
    Datatype{sizeof(T), combine_elements<T>}...};

// In the order of `gaspi_datatype_t`.
constexpr auto datatypes = describe_types<int, unsigned, float, double, long, unsigned long>;

}  // namespace

extern "C" {

gaspi_return_t pgaspi_barrier(gaspi_group_t group, gaspi_timeout_t timeout) {
  return with_job([&](Job& job) { return run_collective(job, group, {}, Deadline(timeout)); });
}

gaspi_return_t pgaspi_allreduce(gaspi_pointer_t input, gaspi_pointer_t output, gaspi_number_t count,
                                gaspi_operation_t operation, gaspi_datatype_t type,
                                gaspi_group_t group, gaspi_timeout_t timeout) {
  return with_job([&](Job& job) {
    if (input == nullptr || output == nullptr) return GASPI_ERR_NULLPTR;
    if (count > job.config.allreduce_elem_max) return GASPI_ERR_INV_NUM;
    const auto type_index = static_cast<unsigned>(type);
    const auto operation_index = static_cast<unsigned>(operation);
    if (type_index >= datatypes.size() || operation_index > GASPI_OP_SUM) return GASPI_ERROR;
    const auto combine = [&](void* left, void* right, void* result) {
      datatypes[type_index].combine(operation, left, right, result, count);
      return GASPI_SUCCESS;
    };
    const Reduction reduction{.kind = CollectiveKind::reduction,
                              .parameters = {count, type_index, operation_index},
                              .input = input,
                              .output = output,
                              .size_bytes = count * datatypes[type_index].size_bytes,
                              .combine = std::cref(combine)};
    return run_collective(job, group, reduction, Deadline(timeout));
  });
}

gaspi_return_t pgaspi_allreduce_user(gaspi_pointer_t input, gaspi_pointer_t output,
                                     gaspi_number_t count, gaspi_size_t element_size,
                                     gaspi_reduce_operation_t operation, gaspi_reduce_state_t state,
                                     gaspi_group_t group, gaspi_timeout_t timeout) {
  return with_job([&](Job& job) {
    if (input == nullptr || output == nullptr || operation == nullptr) return GASPI_ERR_NULLPTR;
    if (element_size == 0 || count > reduction_limit_bytes(job.config) / element_size) {
      return GASPI_ERR_INV_SIZE;
    }
    const Deadline deadline(timeout);
    const auto combine = [&](void* left, void* right, void* result) {
      return operation(left, right, result, state, count, element_size, deadline.left_ms());
    };
    const Reduction reduction{.kind = CollectiveKind::user_reduction,
                              .parameters = {count, element_size},
                              .input = input,
                              .output = output,
                              .size_bytes = count * element_size,
                              .combine = std::cref(combine)};
    return run_collective(job, group, reduction, deadline);
  });
}

}  // extern "C"
}  // namespace keel::gaspi
