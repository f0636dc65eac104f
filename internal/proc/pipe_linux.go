package proc

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func fionread(fd uintptr) int {
	n, _ := unix.IoctlGetUint32(int(fd), unix.TIOCINQ)
	return int(n)
}

func unread(pipe *os.File) (n int, final bool) {
	control(pipe, func(fd uintptr) {
		// In this order, no reader can take bytes after a final count.
		final = pollNow(fd, unix.POLLOUT)&unix.POLLERR != 0
		n = fionread(fd)
	})
	return n, final
}

func pollNow(fd uintptr, events int16) int16 {
	fds := []unix.PollFd{{Fd: int32(fd), Events: events}}
	for {
		if _, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents
		}
	}
}
