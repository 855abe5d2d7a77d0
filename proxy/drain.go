package proxy

import (
	"context"
	"time"

	"github.com/gofiber/fiber/v3"
)

// quietAfter the last range of a file, a draining server takes its download to be over.
const quietAfter = time.Second

// Drain fails /readyz and reports whether the running requests finish, and their
// replies reach the clients, before ctx ends. The listener stays open, since a
// download in ranges needs new requests.
func (s *Server) Drain(ctx context.Context) bool {
	s.draining.Store(true)
	// A handler begins its transfer before it ends, so in this order neither is missed.
	for s.handlers.Load() > 0 || s.transfers.Load() > 0 || time.Since(time.Unix(0, s.lastRange.Load())) < quietAfter || s.sockets.sending() {
		if ctx.Err() != nil {
			return false
		}
		time.Sleep(20 * time.Millisecond)
	}
	return true
}

// holdDrain keeps a drain waiting while a request is handled. A reply during a drain ends
// its connection, so that the client's next request can go to the process that takes over.
// So does one from a crowded server, to let a waiting client in.
func (s *Server) holdDrain(c fiber.Ctx) error {
	s.handlers.Add(1)
	defer s.handlers.Add(-1)
	err := c.Next()
	if s.draining.Load() || s.admission.crowded() {
		c.RequestCtx().SetConnectionClose()
	}
	return err
}
