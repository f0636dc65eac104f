package proc

import (
	"sync"
	"time"
)

// Scales weigh process trees. A weighing reads the whole process table, so one
// serves all who ask within a second. The zero value is ready, and safe for concurrent use.
type Scales struct {
	mu       sync.Mutex
	readAt   time.Time
	resident map[int]int   // bytes, by process
	kin      map[int][]int // by process: its children, and the members of the group that it leads
}

type entry struct{ pid, parent, group, resident int }

// Resident returns the resident memory of a process, its group and all their
// descendants. Pages that they share count for each. It is 0 except on Linux.
func (s *Scales) Resident(pid int) (bytes int) {
	if pid == 0 {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.readAt) > time.Second {
		s.resident, s.kin = map[int]int{}, map[int][]int{}
		for _, e := range processTable() {
			s.resident[e.pid] = e.resident
			s.kin[e.parent] = append(s.kin[e.parent], e.pid)
			s.kin[e.group] = append(s.kin[e.group], e.pid)
		}
		s.readAt = time.Now()
	}
	counted := map[int]bool{}
	for rest := []int{pid}; len(rest) > 0; rest = rest[1:] {
		if next := rest[0]; !counted[next] {
			counted[next], bytes, rest = true, bytes+s.resident[next], append(rest, s.kin[next]...)
		}
	}
	return bytes
}
