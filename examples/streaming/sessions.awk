# The reducer of a sessionising job. A user's session ends after half an hour without a click.
# It writes the user, the session's start, its length in seconds and its clicks.
function finish() {
    if (clicks) printf "%s\t%d\t%d\t%d\n", user, start, last - start, clicks
    clicks = 0
}
BEGIN { FS = "\t" }
($1 "") != user || $2 - last > 1800 { finish(); user = $1 ""; start = $2 }
{ last = $2; clicks++ }
END { finish() }
