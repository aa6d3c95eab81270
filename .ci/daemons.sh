# Shell functions for the scripts that start and stop the test batch systems.

# Runs the given command until it succeeds, for at most 20 seconds.
wait_until() {
    local deadline=$((SECONDS + 20))
    until "$@" || ((SECONDS >= deadline)); do sleep 0.2; done
}

has_exited() { ! grep -qsE '^State:\s+[^Z[:space:]]' "/proc/$1/status"; }

# Terminates the process in PID_FILE if it runs PROGRAM, as a stale pid may have been reused.
stop_daemon() {
    local program=$1 pid_file=$2 pid
    [[ -s $pid_file ]] || return 0
    pid=$(<"$pid_file")
    [[ $(cat "/proc/$pid/comm" 2>/dev/null) == "$program" ]] || return 0
    kill "$pid" && wait_until has_exited "$pid"
}
