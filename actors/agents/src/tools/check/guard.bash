# Fails a test that a sourced candidate (the code under test) ends early. Every Bash that a check
# starts loads this file.
#
# A DEBUG trap sees each command before it runs, and which file it is from. Only the shell that
# sourced the candidate is guarded, so a function may still exit from a subshell of its own.
# The launcher sets __check_tests to the tests' names between slashes, __check_folder to the guards'
# folder, and __check_pid to its own process id.

__check_is_candidate() {
    case $1 in
    '' | main | environment | "$__check_folder"/* | /usr/* | /etc/*) return 1 ;;
    esac
    [[ $__check_tests != */"${1##*/}"/* ]]
}

# A subshell or `bash -c` whose output goes to a pipe is judged by that output, and is not a test.
__check_is_test_shell() {
    [[ $BASH_SUBSHELL == 0 && -z ${BASH_EXECUTION_STRING-} ]] ||
        [[ ! -p /proc/$BASHPID/fd/1 || /proc/$BASHPID/fd/1 -ef /proc/$__check_pid/fd/1 ]]
}

__check_fail() {
    builtin trap - EXIT DEBUG
    builtin echo "the code under test ended the shell before the test had finished." \
        >>"$__check_folder/faults"
    builtin exit 1
}

# A shell that reads its script from a pipe may not exit while a whole test is still unread.
__check_fail_if_test_unread() {
    local rest test
    IFS= builtin read -r -d '' -t 1 rest || :
    while IFS= builtin read -r -d '' test; do
        if [[ $test && $rest == *"$test"* ]]; then __check_fail; fi
    done <"$__check_folder/tests"
}

# Sets __check_handler to the command that is trapped for a signal.
__check_read_trap() {
    builtin trap -p "$1" >|"$__check_folder/trap.$BASHPID"
    builtin eval "set -- $(<"$__check_folder/trap.$BASHPID")"
    __check_handler=${3-}
}

# A test may mock `exit`, but the candidate may not. Succeeds if a test has mocked it.
__check_exit_is_mocked() {
    local definition
    declare -F exit >/dev/null || return 1
    definition=$(shopt -s extdebug && declare -F exit)
    __check_is_candidate "${definition#* * }" || return 0
    unset -f exit
    return 1
}

# The status of an `exit` is known only once it has run, so it is judged ahead of the test's trap.
__check_watch_exit() {
    __check_read_trap EXIT
    builtin trap -- "__check_status=\$?; ((__check_status)) || __check_fail
        (builtin exit \$__check_status) && :; $__check_handler" EXIT
}

# Undoes whatever the candidate did that would keep the test from failing.
__check_leave_candidate() {
    __check_inside=
    unset -f [
    if [[ $__check_options == *e* ]]; then set -e; fi
}

# The candidate's handler still runs, but in a subshell, where it cannot change the exit status.
__check_confine_trap() {
    local before=$__check_trap_before
    __check_trapping=
    __check_read_trap EXIT
    if [[ $__check_handler != "$before" ]]; then
        builtin trap -- "__check_status=\$?; (eval ${__check_handler@Q}) || :
            (builtin exit \$__check_status) && :; $before" EXIT
    fi
}

# Makes the next `eval` source its text, so that its commands are seen to be the candidate's.
__check_divert_eval() {
    eval() {
        unset -f eval
        local __check_text=$'\n'$*
        set --
        source <(builtin echo "${__check_text//$'\n'declare /$'\n'declare -g }")
    }
}

__check_before_command() {
    local source=${BASH_SOURCE[2]-} command=${BASH_COMMAND#builtin }
    __check_source=$source
    command=${command#command } && command=${command#\\}
    case $command in eval\ \"\$\(cat\ * | eval\ \"\$\(\<*) __check_divert_eval ;; esac
    if [[ $- == *s* && $BASH_SUBSHELL == 0 && ($command == exit || $command == exit\ *) ]]; then
        __check_fail_if_test_unread
    fi
    if [[ $__check_shell != "$BASHPID" ]]; then
        if [[ $command == source\ * || $command == .\ * ]] && __check_is_test_shell; then
            __check_shell=$BASHPID __check_source=/ __check_inside= __check_trapping=
        fi
        return 0
    fi
    if [[ $__check_trapping ]]; then __check_confine_trap; fi
    if ! __check_is_candidate "$source"; then
        if [[ $__check_inside ]]; then __check_leave_candidate; fi
        __check_exit_is_mocked || :
        return 0
    fi
    [[ $__check_inside ]] || __check_inside=1 __check_options=$-
    case $command in
    exit | exit\ *) __check_exit_is_mocked || __check_watch_exit ;;
    exec\ [!0-9\<\>\&\{]*) __check_fail ;;
    trap\ *exit\ 0*\ ERR* | trap\ *\ DEBUG) __check_fail ;;
    trap\ *)
        __check_read_trap EXIT
        __check_trapping=1 __check_source=/ __check_trap_before=$__check_handler
        ;;
    esac
    return 0
}

# Most commands are from the same file as the last, and can neither load code nor end a shell.
__check_filter() {
    case ${BASH_SOURCE[1]-}:$BASH_COMMAND in
    *exit* | *exec\ * | *trap\ * | *eval\ * | *source\ * | *.\ *) ;;
    "$__check_source":*) return 0 ;;
    esac
    __check_before_command 2>/dev/null
}

__check_shell= __check_source=/ __check_inside= __check_trapping=
if [[ -n ${BASH_EXECUTION_STRING-} || ${0##*/} == bash ]] || ! __check_is_candidate "$0"; then
    # A call by full path must run the wrapper for `sh`, as a call through the PATH does.
    function /bin/sh { sh "$@"; }
    function /usr/bin/sh { sh "$@"; }
    set -o functrace
    # The argument keeps `$_` as it was.
    trap '__check_filter "$_"' DEBUG
fi
