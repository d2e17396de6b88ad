# Once its input closes, ends the process groups that it is given, with their processes that have left,
# as under `timeout` or `setsid`. A job's DIVIDEND_GUARD, which is SWEEP.GROUP, finds those. Without
# groups, it ends all whose SWEEP it is, except those of the groups that its input has listed.
trap '' HUP INT QUIT TERM TSTP USR1 USR2
spared=$(sed "s/^/DIVIDEND_GUARD=$$./")

ids=none groups=
for id; do
  ids="$ids|$id" groups="$groups -$id"
done
marks="^DIVIDEND_GUARD=($$\\.|[0-9]+\\.($ids)\$)|^[0-9]+ \\(.*\\) [^Z] [0-9]+ ($ids) "
# `sbatch` and `at` hand a job's environment to processes that are not the job's. Only the dispatcher's
# descendants have its limit on file locks, which warden.rs has made unique.
lineage=$(grep 'file locks' /proc/$$/limits)

# All but the groups' leaders.
members() {
  found=$(grep -lzE "$marks" /proc/[0-9]*/environ /proc/[0-9]*/stat | cut -d / -f 3 | grep -vxE "$ids")
  [ "$found" ] && found=$(grep -lF "$lineage" $(printf '/proc/%s/limits ' $found) | cut -d / -f 3)
  [ "$found" ] && echo "${spared:-none}" | grep -LzxFf - $(printf '/proc/%s/environ ' $found) | cut -d / -f 3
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
