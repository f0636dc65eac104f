package supervisor

import (
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/mcpvisor/mcpvisor/internal/text"
	"github.com/mcpvisor/mcpvisor/messages"
)

func (k *keeper) origin() messages.Origin {
	return messages.Origin{Server: k.name, Key: k.key, Generation: k.generation, Time: time.Now()}
}

// now returns origin at the present time, for a goroutine that cannot ask the keeper.
func now(origin messages.Origin) messages.Origin {
	origin.Time = time.Now()
	return origin
}

// reportPanic announces err if it comes of a panic.
func (k *keeper) reportPanic(err error) {
	if err != nil {
		k.reportPanicAt(k.origin(), err)
	}
}

func (k *keeper) reportPanicAt(origin messages.Origin, err error) {
	if p, ok := errors.AsType[*messages.PanicError](err); ok {
		k.emit(&messages.Panicked{Origin: origin, Err: &messages.PanicError{Value: k.secrets.Mask(p.Value), Stack: p.Stack}})
	}
}

// relay publishes an event that a session's connection has raised, from any goroutine.
func (k *keeper) relay(origin messages.Origin, event messages.Event) {
	switch e := event.(type) {
	case *messages.Panicked:
		k.reportPanicAt(origin, e.Err)
		return
	case *messages.ElicitationCompleted:
		e.Origin = origin
	case *messages.ResourceUpdated:
		e.Origin = origin
	case *messages.UpdatesMissed:
		e.Origin = origin
	}
	k.emit(event)
}

// emit publishes an event and logs it, from any goroutine.
func (k *keeper) emit(event messages.Event) {
	k.events.Publish(event)
	log := func(level zerolog.Level, fill func(*zerolog.Event)) {
		k.log.For(k.name, k.key).Write(level, func(e *zerolog.Event) { fill(e.Uint64("generation", event.From().Generation)) })
	}
	switch ev := event.(type) {
	case *messages.StateChanged:
		if ev.Err != nil {
			log(zerolog.WarnLevel, func(e *zerolog.Event) {
				e.Err(ev.Err).Stringer("retry_in", ev.RetryIn).Msg("server " + string(ev.State))
			})
		} else {
			log(zerolog.InfoLevel, func(e *zerolog.Event) { e.Msg("server " + string(ev.State)) })
		}
	case *messages.BreakerChanged:
		level := zerolog.InfoLevel
		if ev.Breaker == messages.BreakerOpen {
			level = zerolog.WarnLevel
		}
		log(level, func(e *zerolog.Event) { e.Msg("breaker " + string(ev.Breaker)) })
	case *messages.ListChanged:
		log(zerolog.DebugLevel, func(e *zerolog.Event) { e.Str("list", string(ev.List)).Msg("listing changed") })
	case *messages.ListFailed:
		log(zerolog.WarnLevel, func(e *zerolog.Event) { e.Str("list", string(ev.List)).Err(ev.Err).Msg("listing failed") })
	case *messages.CallReplayed:
		log(zerolog.InfoLevel, func(e *zerolog.Event) { e.Str("method", ev.Method).Str("name", ev.Name).Msg("call replayed") })
	case *messages.Retired:
		level := zerolog.InfoLevel
		if ev.Reason == messages.Dead || ev.Reason == messages.TooLarge {
			level = zerolog.WarnLevel
		}
		log(level, func(e *zerolog.Event) {
			e.Str("reason", string(ev.Reason)).Err(ev.Err).Str("stderr", text.Tail(ev.Stderr, 512)).Msg("session retired")
		})
	case *messages.Panicked:
		log(zerolog.ErrorLevel, func(e *zerolog.Event) { e.Err(ev.Err).Str("stack", ev.Err.Stack).Msg("panic recovered") })
	}
}
