package main_test

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/mcpvisor/mcpvisor/chaos"
)

func forEveryClient(t *testing.T, test func(*testing.T, launch)) {
	for name, overHTTP := range map[string]bool{"stdio": false, "http": true} {
		for _, era := range []chaos.Era{chaos.Legacy, chaos.Modern} {
			t.Run(name+"-"+string(era), func(t *testing.T) {
				t.Parallel()
				test(t, launch{overHTTP: overHTTP, era: era})
			})
		}
	}
}

func (s *served) wantReply(got, want string) {
	s.t.Helper()
	if !strings.Contains(got, want) {
		s.t.Errorf("the reply is %q, want %q in it", got, want)
	}
}

func (s *served) terminate() { s.must(s.cmd.Process.Signal(syscall.SIGTERM)) }

func (s *served) awaitUnready() {
	s.t.Helper()
	s.until("readiness drops", func() bool { return s.probe("/readyz") == http.StatusServiceUnavailable })
}

func TestSIGTERMLetsACallInFlightFinishAndLeavesNoProcess(t *testing.T) {
	forEveryClient(t, func(t *testing.T, l launch) {
		s := l.start(t)
		s.wantReply(s.call(chaos.Act, "first", "spawn"), "done first")
		reply := s.hold()
		if status := s.probe("/readyz"); status != http.StatusOK {
			t.Fatalf("before the signal /readyz gives %d", status)
		}

		s.terminate()
		s.awaitUnready()
		s.awaitRefusal()
		if status := s.probe("/healthz"); status != http.StatusOK {
			t.Errorf("while it drains /healthz gives %d", status)
		}
		s.must(s.server.Heal())
		s.wantReply(<-reply, "done held")
		s.wantExit(0)
		s.wantNothingLeft()
	})
}

func TestCallThatOutlastsTheDrainIsToldThatItMayHaveRun(t *testing.T) {
	forEveryClient(t, func(t *testing.T, l launch) {
		l.flags = []string{"--drain-timeout", "50ms"}
		s := l.start(t)
		s.wantReply(s.call(chaos.Act, "first", "spawn"), "done first")
		reply := s.hold()

		s.terminate()
		s.wantReply(<-reply, "may have run")
		s.wantExit(0)
		s.said("cut off")
		s.wantNothingLeft()
	})
}

func TestCallsAreServedThroughTheDrainDelayUntilASecondSignal(t *testing.T) {
	forEveryClient(t, func(t *testing.T, l launch) {
		l.flags = []string{"--drain-delay", "1h", "--drain-timeout", "1h"}
		l.script = chaos.Script{IgnoreEOF: true, IgnoreSIGTERM: true}
		s := l.start(t)
		s.terminate()
		s.awaitUnready()
		s.wantReply(s.call(chaos.Act, "during", "spawn"), "done during")
		reply := s.hold()

		s.terminate()
		s.wantReply(<-reply, "may have run")
		s.wantExit(0)
		s.wantNothingLeft()
	})
}
