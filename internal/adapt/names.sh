# A NIC on other hardware gets another name, and a guest's static addresses go by that. This gives each NIC, by its MAC,
# the name that the guest's own settings know it by, and so leaves those as they are.
# Each argument is a MAC and its addresses, joined by commas. $ROOT is for tests.
cd "${ROOT:-/}" || exit 1

settings() {
	program=$1
	shift
	for file; do
		[ ! -f "$file" ] || tr -d "\r\"'" <"$file" | awk "$program"
	done
}

# Prints a line with each interface's name, and more with the name and one of its addresses.
known() {
	settings '$1 == "iface" { name = $2; print name } $1 == "address" { print name, $2 }' etc/network/interfaces etc/network/interfaces.d/*
	settings 'BEGIN { FS = "[ \t]*=[ \t]*" }
		$1 == "DEVICE" || $1 == "interface-name" { name = $2 }
		/^\[/ { section = $0 } section == "[Match]" && $1 == "Name" { name = $2 }
		$1 ~ /^(Address|address[0-9]+|IPADDR[0-9]*|IPV6ADDR)$/ { sub(/,.*/, "", $2); addresses[$2] }
		END { if (name != "") { print name; for (address in addresses) print name, address } }' \
		etc/systemd/network/*.network etc/NetworkManager/system-connections/* etc/sysconfig/network-scripts/ifcfg-*
	settings '{ sub(/#.*/, "") } !NF { next }
		{ depth = match($0, /[^ ]/) }
		depth <= top { top = 0 }
		$1 == "ethernets:" { top = depth; level = 0; next }
		!top { next }
		!level || depth <= level { level = depth; name = $1; sub(/:$/, "", name); names[name]; next }
		$1 == "match:" { delete names[name] }
		$1 == "name:" { name = $2; names[name] }
		{ count = split($0, words, /[][, ]+/); for (i = 1; i <= count; i++) if (words[i] ~ /\/[0-9]+$/) has[name " " words[i]] = name }
		END { for (name in names) print name; for (line in has) if (has[line] in names) print line }' etc/netplan/*.yaml
}

table=$(known | sed 's,/.*,,' | grep -E '^[a-zA-Z][a-zA-Z0-9_-]{0,14}( |$)' | grep -v '^lo\b' | sort -u)
only=$(echo "$table" | cut -d' ' -f1 | uniq)
rules=
for nic; do
	name=$(echo "$table" | awk -v nic="$nic," 'NF == 2 && index(nic, "," $2 ",") { print $1; exit }')
	[ -n "$name" ] || [ $# -ne 1 ] || [ "$(echo "$only" | wc -l)" -ne 1 ] || name=$only
	[ -z "$name" ] || rules="${rules}SUBSYSTEM==\"net\", ACTION==\"add\", DRIVERS==\"?*\", ATTR{address}==\"${nic%%,*}\", NAME=\"$name\"
"
done
[ -z "$rules" ] || { mkdir -p etc/udev/rules.d && printf %s "$rules" >etc/udev/rules.d/70-drover-net.rules; }
