# Writes each script in the user data to a file of its own, without the BOM and CRs that an editor may have added.
# The user data is one document, or a MIME message of several.

function begin_part() { parts++; first = 1; decoder = "" }

NR == 1 { begin_part() }
{ sub(/\r$/, "") }
NR == 1 && /^Content-Type: multipart\/.*boundary=/ {
	boundary = $0
	gsub(/^.*boundary=|"/, "", boundary)
	headers = 1
}
boundary != "" && index($0, "--" boundary) == 1 { begin_part(); headers = 1; next }
headers && tolower($0) ~ /^content-transfer-encoding: *base64/ { decoder = "base64 -d | awk -v parts=" (parts - 1) " -f /etc/tiny/user-data.awk" }
headers { headers = ($0 != ""); next }
decoder != "" { print | decoder; next }
first {
	sub(/^\357\273\277/, "")
	if ($0 == "") next
	first = 0
	script = /^#!/ ? sprintf("/run/user-data/%03d", parts) : ""
	if (script == "") print "tiny: skipped user data that does not start with #!; this guest runs only scripts"
}
script != "" { print >script }
