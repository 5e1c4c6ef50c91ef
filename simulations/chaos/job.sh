# Every job of a chaos run. Its one argument is "KEY TICKS CHILD CODE".
set -- $1
run=$ACTORSCHED_ATTEMPT-$$
note='read now _ < /proc/uptime; echo "$now $what $who" >> "$CHAOS_RECORD"'
export who="$1 $ACTORSCHED_JOB_ID $run $ACTORSCHED_WORKER"

what=start; eval "$note"
if [ "$3" = 1 ]; then
    # A daemon: orphaned, in a session of its own, and without the job's pipes. It would tick for 10 minutes.
    (setsid sh -c "what=child n=0; while [ \$((n += 1)) -le 6000 ]; do $note; sleep 0.1; done" >/dev/null 2>&1 &)
fi
# Each attempt is half as long as the last, as if from a checkpoint, so that a long job can finish under fire.
n=0
while [ $((n += 1)) -le $(($2 >> (ACTORSCHED_ATTEMPT - 1))) ]; do
    sleep 0.1
    what=tick; eval "$note"
done
echo "$run"
what=end; eval "$note"
exit "$4"
