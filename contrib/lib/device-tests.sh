# The tests of contrib/check-device, which provides fail, $build and $scratch.
# shellcheck shell=bash disable=SC2154

readonly longest_program_seconds=1800

filter_for() {
  if [[ $1 == */verbs_rules_test ]]; then echo '*'; else echo '*/ib_*:Ib*'; fi
}

programs_with_tests() {
  local program listing
  for program in "$build"/bin/*_test; do
    [[ -x $program && $program != */capi_test ]] || continue # that one is no GoogleTest program
    # A program that cannot even list its tests must not go unnoticed.
    if ! listing=$("$program" --gtest_list_tests --gtest_filter="$(filter_for "$program")") ||
      [[ $listing == *$'\n  '* ]]; then
      echo "$program"
    fi
  done
}

# Reads a test program's output. Prints how many tests passed, were skipped and failed, and then the
# end of each failed test's output. A test may quote other tests, so its own status is the last one
# that is printed before the next test starts.
digest() {
  awk 'function end_test(  line) {
         if (count == 0) return
         total[status]++
         if (status == "FAILED") {
           report = report lines[1] "\n"
           for (line = (count > 40 ? count - 38 : 2); line <= count; line++) report = report lines[line] "\n"
         }
         count = 0
       }
       /^\[ RUN      \]/ { end_test(); status = "FAILED"; lines[++count] = $0; next }
       count > 0 { lines[++count] = $0 }
       /^\[ *(OK|SKIPPED|FAILED) *\].* ms\)$/ { status = $2 }
       END { end_test(); printf "%d %d %d\n%s", total["OK"], total["SKIPPED"], total["FAILED"], report }'
}

print_row() { printf '%-28s %7s %7s %7s %8s\n' "$@"; }

run_tests() {
  local program status started counts transport_passed=0 failed=()
  echo
  print_row program passed skipped failed seconds
  while read -r program; do
    status=0 started=$SECONDS
    # With CI set, the tests that need the model of a device would fail instead of skipping.
    env -u CI timeout $longest_program_seconds "$program" --gtest_color=no \
      --gtest_filter="$(filter_for "$program")" </dev/null >"$scratch/log" 2>&1 || status=$?
    digest <"$scratch/log" >"$scratch/digest"
    read -ra counts <"$scratch/digest"
    print_row "${program##*/}" "${counts[@]}" $((SECONDS - started))
    tail -n +2 "$scratch/digest"
    if [[ $program != */verbs_rules_test ]]; then ((transport_passed += counts[0], 1)); fi
    if ((status != 0)); then failed+=("${program##*/} (status $status)"); fi
    if ((status != 0 && counts[2] == 0)); then tail -n 20 "$scratch/log"; fi
  done < <(programs_with_tests)
  ((${#failed[@]} == 0)) || fail "these have failed: ${failed[*]}"
  ((transport_passed > 0)) || fail "no test of the transport has run: all were skipped, or none is built"
}
