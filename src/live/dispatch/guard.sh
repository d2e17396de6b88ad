# Leads a slot's process group, and ends it when its input closes. That happens however the
# dispatcher dies, so no job outlives it.
trap '' HUP INT QUIT TERM TSTP USR1 USR2 ALRM PIPE
# A job that turns to the terminal would be suspended for ever, so it is told that there is none.
trap 'woken=1; kill -s HUP 0; kill -s CONT 0' TTIN TTOU

woken=1
while [ "$woken" ]; do
  woken=
  read -r _
done
kill -s TERM 0
kill -s CONT 0
sleep 2
kill -s KILL 0
