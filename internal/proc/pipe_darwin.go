package proc

import (
	"os"

	"golang.org/x/sys/unix"
)

func fionread(fd uintptr) int {
	const request = 0x4004667f // FIONREAD, which x/sys lacks
	n, _ := unix.IoctlGetInt(int(fd), request)
	return n
}

func unread(*os.File) (n int, final bool) { return 0, false }
