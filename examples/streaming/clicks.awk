# The mapper of a sessionising job. It reads lines of SECONDS USER PAGE, and pads the time so that
# the order of the bytes is the order of the clicks.
NF == 3 { printf "%s\t%012d\n", $2, $1; next }
{ print "reporter:counter:clicks,malformed,1" > "/dev/stderr" }
