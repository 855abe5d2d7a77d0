package plain

import (
	"context"
	"log/slog"
)

// Handler applies Error to the errors in warnings and worse. It leaves the
// other lines alone, since a server logs one for each request.
type Handler struct{ slog.Handler }

// Handle implements slog.Handler.
func (h Handler) Handle(ctx context.Context, record slog.Record) error {
	if record.Level < slog.LevelWarn {
		return h.Handler.Handle(ctx, record)
	}
	rewritten := slog.NewRecord(record.Time, record.Level, record.Message, record.PC)
	for attr := range record.Attrs {
		if attr.Key == "err" || attr.Key == "error" {
			attr.Value = slog.StringValue(Error(attr.Value.String()))
		}
		rewritten.AddAttrs(attr)
	}
	return h.Handler.Handle(ctx, rewritten)
}

// WithAttrs implements slog.Handler.
func (h Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return Handler{h.Handler.WithAttrs(attrs)}
}
