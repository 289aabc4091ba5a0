// Runs the user's command so that its caller sees no difference from running it directly.
#pragma once

namespace keel::run {

/// The exit statuses of keel-run's own failures, which are those of `env`.
inline constexpr int own_failure = 125;
inline constexpr int cannot_execute = 126;
inline constexpr int not_found = 127;

/// Replaces this process with the command, which is a null-terminated list of words.
[[noreturn]] void execute(char** command);

/// The same, but also looks where Open MPI does: in mpirun's --path and the working directory.
[[noreturn]] void execute_rank(char** command);

/// Runs the command as a child, forwards signals to it, and returns its status from `waitpid`.
/// Afterwards all signals are blocked, and only the standard error is open.
int supervise(char** command);

/// Ends this process with the exit status or the signal that a status from `waitpid` holds.
[[noreturn]] void end_like(int status);

}  // namespace keel::run
