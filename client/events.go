package client

import (
	"context"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hostler/hostler/api"
)

func eventQuery(filter api.EventFilter) url.Values {
	query := url.Values{
		"ref": {filter.Ref}, "within": {filter.Within}, "code": {strings.Join(filter.Codes, ",")},
		"severity": {string(filter.Severity)}, "echoes": {strconv.FormatBool(filter.Echoes)},
	}
	if !filter.Since.IsZero() {
		query.Set("since", filter.Since.UTC().Format(time.RFC3339Nano))
	}
	return query
}

// Events lists the events about what ref names, or all if it is empty, oldest first.
func (c *Client) Events(ctx context.Context, ref string) ([]api.Event, error) {
	return c.FindEvents(ctx, api.EventFilter{Ref: ref})
}

// FindEvents lists the events that a filter picks, oldest first.
func (c *Client) FindEvents(ctx context.Context, filter api.EventFilter) ([]api.Event, error) {
	return list[api.Event](ctx, c, "/v1/events", eventQuery(filter))
}

// NewestEvents returns up to count of the events that a filter picks, newest first. Unless before is 0, they have lower sequence numbers than that.
func (c *Client) NewestEvents(ctx context.Context, filter api.EventFilter, count int, before uint64) ([]api.Event, error) {
	query := eventQuery(filter)
	query.Set("newest", "true")
	query.Set("limit", strconv.Itoa(count))
	query.Set("before", strconv.FormatUint(before, 10))
	page, err := call[api.Page[api.Event]](ctx, c, get("/v1/events", query))
	return page.Items, err
}

// FollowEvents is FollowFoundEvents for the events about what ref names, or all if it is empty.
func (c *Client) FollowEvents(ctx context.Context, ref string, after uint64, handle func(api.Event) error) error {
	return c.FollowFoundEvents(ctx, api.EventFilter{Ref: ref}, after, handle)
}

// FollowFoundEvents calls handle with each event that a filter picks and whose sequence number is above after, until
// ctx ends or handle fails. It outlasts a restart of the server, and then misses and repeats nothing.
func (c *Client) FollowFoundEvents(ctx context.Context, filter api.EventFilter, after uint64, handle func(api.Event) error) error {
	return c.persist(ctx, func() (bool, error) {
		r := get("/v1/events/stream", eventQuery(filter))
		r.query.Set("after", strconv.FormatUint(after, 10))
		for event, err := range serverSent[api.Event](ctx, c, r) {
			if err != nil {
				return false, err
			}
			if err := handle(event); err != nil {
				return true, err
			}
			after = event.Sequence
		}
		return false, nil
	})
}
