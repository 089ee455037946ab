package durable

import "golang.org/x/sys/unix"

// maxReserve is the most space that is kept for running VMs and the control plane.
const maxReserve = 1 << 30

// Room returns ENOSPC unless size can be written to dir and leave 2% of its disk free, or maxReserve if that is less.
func Room(dir string, size uint64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return err
	}
	if block := uint64(disk.Bsize); disk.Blocks > 0 && disk.Bavail*block < size+min(disk.Blocks*block/50, maxReserve) {
		return unix.ENOSPC
	}
	return nil
}
