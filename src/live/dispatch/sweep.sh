# Once its input closes, ends the process groups that it is given, with their processes that have left,
# as under `timeout` or `setsid`. A job's DIVIDEND_GUARD, which is SWEEP.GROUP, finds those. Without
# groups, it ends all whose SWEEP it is.
trap '' HUP INT QUIT TERM TSTP
read -r _

ids=none groups=
for id; do
  ids="$ids|$id" groups="$groups -$id"
done
marks="^DIVIDEND_GUARD=($$\\.|[0-9]+\\.($ids)\$)|^[0-9]+ \\(.*\\) [^Z] [0-9]+ ($ids) "

# All but the groups' leaders.
members() {
  grep -lzE "$marks" /proc/[0-9]*/environ /proc/[0-9]*/stat | cut -d / -f 3 | grep -vxE "$ids"
}

left=$(members)
kill -s TERM -- $groups $left
kill -s CONT -- $groups $left
for tenth in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
  [ "$left" ] || break
  sleep 0.1
  left=$(members)
done
kill -s KILL -- $left $groups
