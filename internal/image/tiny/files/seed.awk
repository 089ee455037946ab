# Turns meta-data and a version 2 network-config into one setting per line, for the boot script.
# It reads block YAML with scalars, lists, and one-line [a, b] lists.

function unquote(s) {
	sub(/^[ \t]+/, "", s)
	if (s ~ /^["']/) return substr(s, 2, index(substr(s, 2), substr(s, 1, 1)) - 1)
	sub(/[ \t]+#.*$/, "", s)
	sub(/[ \t]+$/, "", s)
	return s
}

function emit(value,    path, i, nic) {
	for (i = 1; i <= depth; i++) if (i > 1 || key[i] != "network") path = path "/" key[i]
	if (path == "/instance-id") print "instance", value
	if (path == "/local-hostname") print "hostname", value
	if (path !~ /^\/ethernets\//) return
	path = substr(path, 12)
	nic = substr(path, 1, index(path, "/") - 1)
	path = substr(path, length(nic) + 2)
	if (!(nic in device)) { order[++nics] = nic; device[nic] = nic }
	if (path == "match/macaddress") device[nic] = tolower(value)
	if (path == "mtu") link[nic] = link[nic] "mtu " value "\n"
	if (path == "dhcp4" && value ~ /^(true|yes)$/) link[nic] = link[nic] "dhcp\n"
	if (path == "addresses") link[nic] = link[nic] "address " value "\n"
	if (path ~ /^gateway[46]$/) rest[nic] = rest[nic] "route default " value "\n"
	if (path == "nameservers/addresses") rest[nic] = rest[nic] "nameserver " value "\n"
	if (path == "nameservers/search") search[nic] = search[nic] " " value
	if (path ~ /^routes\//) { route[item, substr(path, 8)] = value; owner[item] = nic }
}

FNR == 1 { depth = 0; sub(/^\357\273\277/, "") }
{ sub(/\r$/, "") }
/^[ \t]*(#|$)/ || /^---/ { next }
{
	match($0, /^ *(- +)?/)
	indent = RLENGTH
	if (substr($0, 1, indent) ~ /-/) item++
	line = substr($0, indent + 1)
	while (depth > 0 && at[depth] >= indent) depth--
	if (match(line, /:( |$)/)) {
		key[++depth] = unquote(substr(line, 1, RSTART - 1))
		at[depth] = indent
		line = substr(line, RSTART + 1)
	}
	if (line ~ /^ *\[/) {
		gsub(/^ *\[|\].*$/, "", line)
		count = split(line, values, ",")
		for (n = 1; n <= count; n++) emit(unquote(values[n]))
	} else if (unquote(line) != "") emit(unquote(line))
}

END {
	for (n = 1; n <= nics; n++) {
		nic = order[n]
		printf "nic %s\n%s%s", device[nic], link[nic], rest[nic]
		if (search[nic] != "") print "search" search[nic]
		for (i = 1; i <= item; i++) if (owner[i] == nic) print "route", route[i, "to"], route[i, "via"], route[i, "metric"]
	}
}
