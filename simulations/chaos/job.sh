# Every job of a chaos run. Its one argument is "KEY TICKS CHILD CODE SAVES LINES TEXT", or the first four.
argument=$1
set -f -- $1
run=$ACTORSCHED_ATTEMPT-$$
note='read now _ < /proc/uptime; echo "$now $what $who$version" >> "$CHAOS_RECORD"'
export who="$1 $ACTORSCHED_JOB_ID $run $ACTORSCHED_WORKER"
file=$ACTORSCHED_CHECKPOINT saves=${5:-never} version=

note_version() {
    what=$1 version=" $2"; eval "$note"; version=
}

what=start; eval "$note"
if [ "$saves" != never ]; then
    # Only builtins make and check the text, since a signal could end a child before it ends us.
    text=$argument$argument$argument$argument; text=$text$text$text$text$text$text$text$text
    if [ ! -e "$file" ]; then
        note_version found -
    elif read -r found rest < "$file" && [ "$rest" = "$text" ]; then
        note_version found "$found"
    else
        note_version found torn
    fi
fi
if [ "$3" = 1 ]; then
    # A daemon: orphaned, in a session of its own, and without the job's pipes. It would tick for 10 minutes.
    (setsid sh -c "what=child n=0; while [ \$((n += 1)) -le 6000 ]; do $note; sleep 0.1; done" >/dev/null 2>&1 &)
fi
# Each attempt is half as long as the last, so that a long job can finish under fire.
n=0
while [ $((n += 1)) -le $(($2 >> (ACTORSCHED_ATTEMPT - 1))) ]; do
    if [ "$saves" = in-place ]; then
        printf '%s ' "$run/$n" > "$file"
    fi
    sleep 0.1
    what=tick; eval "$note"
    case $saves in
    in-place)
        printf '%s\n' "$text" >> "$file";;
    renames*)
        printf '%s\n' "$run/$n $text" > "$file.new"
        note_version saving "$run/$n"
        mv "$file.new" "$file" && note_version renamed "$run/$n";;
    esac
    if [ $((n % 20)) = 3 ] && [ "$saves" = in-place -o "$saves" = renames-and-waits ]; then
        [ "$saves" = in-place ] && note_version saving "$run/$n"
        "$CHAOS_PYTHON" -P -m actorsched checkpoint &
        while kill -0 $! 2>/dev/null; do  # In a silence our daemon would look like a stray.
            sleep 0.1
            what=tick; eval "$note"
        done
        wait $! && note_version stored "$run/$n"
    fi
done
# What it has written in place is whole once it exits by itself.
[ "$saves" = in-place ] && note_version saving "$run/$((n - 1))"
printf '%s\n%s\n\000\377\r\n' "$run" "$argument"
[ "${6:-0}" = 0 ] || seq "$6"
what=end; eval "$note"
exit "$4"
