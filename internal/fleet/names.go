package fleet

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/drover-vm/drover/internal/driver"
)

// maxListBytes has room for RVTools' widest sheet of as many VMs as a plan takes.
const maxListBytes = 16 << 20

// ReadNames takes a list as a spreadsheet saves it. The names are in the column that is headed VM or Name, or else in
// the first.
func ReadNames(file io.Reader) (names []string, _ error) {
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxListBytes+1), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, err
	} else if len(text) > maxListBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxListBytes>>20)
	}
	if bytes.HasPrefix(text, []byte("PK\x03\x04")) {
		return nil, errors.New("it is a workbook; save its sheet as CSV")
	}
	reader := csv.NewReader(bytes.NewReader(text))
	reader.FieldsPerRecord, reader.Comma = -1, separator(text)
	rows, err := reader.ReadAll()
	rows = slices.DeleteFunc(rows, func(row []string) bool { return strings.TrimSpace(strings.Join(row, "")) == "" })
	if err != nil {
		return nil, err
	} else if len(rows) == 0 {
		return nil, errors.New("it has no names")
	}
	column := slices.IndexFunc(rows[0], func(head string) bool {
		return slices.Contains([]string{"vm", "name", "vm name"}, strings.ToLower(strings.TrimSpace(head)))
	})
	if column >= 0 {
		rows = rows[1:]
	}
	for _, row := range rows {
		if at := max(column, 0); at < len(row) && strings.TrimSpace(row[at]) != "" {
			names = append(names, strings.TrimSpace(row[at]))
		}
	}
	if len(names) == 0 {
		return nil, errors.New("it has no names")
	}
	return names, nil
}

// separator is the first that is outside quotes, as no name with one is saved without.
func separator(text []byte) rune {
	quoted := false
	for _, c := range bytes.TrimSpace(text) {
		if quoted = quoted != (c == '"'); !quoted && (c == ',' || c == ';' || c == '\t') {
			return rune(c)
		} else if !quoted && c == '\n' {
			break
		}
	}
	// There is one column.
	return '\x1f'
}

// SelectObjects keeps the VMs of these objects, whatever any VM is called on its hypervisor.
func (c *Census) SelectObjects(names []string) error {
	c.VMs = slices.DeleteFunc(c.VMs, func(vm VM) bool { return !vm.Adopted || !slices.Contains(names, vm.Name) })
	for _, name := range names {
		if !slices.ContainsFunc(c.VMs, func(vm VM) bool { return vm.Name == name }) {
			return driver.Errorf(driver.ErrInvalid, "the VM %.100q is fenced, still arriving or not on this Provider; leave it out", name)
		}
	}
	return nil
}

// Select keeps the VMs with these names, in their order, and fails if any name is unknown. Another letter case will do
// where no VM has just that name.
func (c *Census) Select(names []string) error {
	var (
		chosen  []VM
		unknown []string
	)
	taken := map[string]bool{}
	for _, name := range names {
		found := slices.DeleteFunc(slices.Clone(c.VMs), func(vm VM) bool { return !strings.EqualFold(strings.TrimSpace(vm.Title), name) && vm.Name != name })
		if exact := slices.DeleteFunc(slices.Clone(found), func(vm VM) bool { return vm.Title != name }); len(exact) > 0 {
			found = exact
		} else if len(found) == 0 {
			unknown = append(unknown, fmt.Sprintf("%.100q", name))
		}
		for _, vm := range found {
			if !taken[vm.ID] {
				taken[vm.ID], chosen = true, append(chosen, vm)
			}
		}
	}
	if c.VMs = chosen; len(unknown) > 0 {
		return driver.Errorf(driver.ErrInvalid, "the Provider has no VM of these names: %s", strings.Join(unknown, ", "))
	}
	return nil
}
