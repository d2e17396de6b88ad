# Leads a slot's process group, and ends the slot's processes when its input closes. That happens
# however the dispatcher dies, so no job outlives it.
trap '' HUP INT QUIT TERM TSTP
# A job that turns to the terminal would be suspended for ever, so it is told that there is none.
trap 'woken=1; kill -s HUP 0; kill -s CONT 0' TTIN TTOU

# The variable also marks processes that have left the group, as under `timeout` or `setsid`.
members() {
  grep -lzxF "DIVIDEND_GUARD=$$" /proc/[0-9]*/environ | cut -d / -f 3
}

woken=1
while [ "$woken" ]; do
  woken=
  read -r _
done
left=$(members)
kill -s TERM $left 0
kill -s CONT $left 0
for tenth in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
  [ "$left" ] || break
  sleep 0.1
  left=$(members)
done
kill -s KILL $left 0
