# Leads a slot's process group. The first line of input asks its jobs to stop, and the second, or
# the end of the input, kills them. The input ends however the dispatcher dies, so no job outlives it.
trap '' HUP INT QUIT TERM

# Descendants of the group that have left it, as `timeout` and `setsid` do.
strays() {
  ps -A -o pid= -o ppid= -o pgid= | awk -v group=$$ '
    { parent[$1] = $2; if ($3 == group) ours[$1] = 1 }
    END {
      for (process in parent) if (!(process in ours))
        for (above = parent[process]; above > 1 && above in parent; above = parent[above])
          if (above in ours) { print process; break }
    }'
}

read -r state
[ "$state" = idle ] && kill -s KILL 0
found=$(strays)
kill -s TERM $found 0
read -r state
kill -s KILL $found $(strays) 0
