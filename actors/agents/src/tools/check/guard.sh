# Wraps `sh` during a check, and fails a test that a sourced candidate (the code under test) ends
# early.
#
# A plain shell has no DEBUG trap. So the test is sourced with `.` as an alias, and the candidate
# is read with aliases for the commands that can end a shell, which its functions then keep.
# The launcher adds the first line, and sets the variables that guard.bash describes.

__check_is_test() {
    case $__check_tests in */"${1##*/}"/*) return 0 ;; esac
    return 1
}

__check_read_pid() {
    read -r __check_self __check_rest </proc/self/stat
}

__check_fail() {
    __check_read_pid
    [ "$__check_self" = "$__check_shell" ] || return 0
    trap - EXIT
    echo "the code under test ended the shell before the test had finished." \
        >>"$__check_folder/faults"
    exit 1
}

__check_exit() {
    set -- "${1-$?}"
    [ $(($1 % 256)) != 0 ] || __check_fail
    exit "$1"
}

__check_exec() {
    [ $# = 0 ] || __check_fail
    exec "$@"
}

# The candidate's handler still runs, but in a subshell, where it cannot change the exit status.
__check_trap() {
    case " $* " in
    *" EXIT "* | *" 0 ") __check_handler=$1 && shift && trap '(eval "$__check_handler") || :' "$@" ;;
    *) trap "$@" ;;
    esac
}

__check_source() {
    __check_file=$1 __check_options=$-
    shift
    if __check_is_test "$__check_file"; then
        . "$__check_file"
        return
    fi
    __check_read_pid
    if [ "$__check_self" = $$ ] || [ ! -p /proc/self/fd/1 ] ||
        [ /proc/self/fd/1 -ef /proc/$$/fd/1 ]; then
        __check_shell=$__check_self
    fi
    alias exit=__check_exit trap=__check_trap
    # An `exec` that only redirects would not work from inside a function.
    if grep -Eqs 'exec +[^0-9<>& ]' "$__check_file"; then alias exec=__check_exec; fi
    . "$__check_file"
    set -- $?
    unalias exit trap exec 2>/dev/null || :
    case $__check_options in *e*) set -e ;; esac
    return "$1"
}

if [ -n "${__check_loading-}" ]; then
    unset __check_loading
    __check_shell=
    alias .=__check_source
    return
fi

read -r __check_sh <"$0"
__check_sh=${__check_sh#??} __check_flags=
__check_load="__check_loading=1; . '$0'"
while case ${1-} in -*[!eux]* | -) false ;; -*) true ;; *) false ;; esac do
    __check_flags="$__check_flags $1"
    shift
done
case ${1-} in -[eux]c | -[eux][eux]c | -[eux][eux][eux]c)
    __check_flags="$__check_flags ${1%c}"
    shift
    set -- -c "$@"
    ;;
esac
if [ "${1-}" = -c ] && [ $# -gt 1 ] &&
    { [ ! -p /proc/$$/fd/1 ] || [ /proc/$$/fd/1 -ef "/proc/$__check_pid/fd/1" ]; }; then
    __check_command=$2
    shift 2
    exec "$__check_sh" $__check_flags -c "$__check_load
$__check_command" "$@"
elif [ -f "${1-}" ] && __check_is_test "$1"; then
    exec "$__check_sh" $__check_flags -c "$__check_load"'; case $0 in /*) . "$0" ;; *) . "./$0" ;; esac' "$@"
fi
exec "$__check_sh" $__check_flags "$@"
