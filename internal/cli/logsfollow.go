package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/client"
)

// No stream says where its past ends. So the backlog is printed when the lines that come are new, or none come, or it is large.
const (
	backlogQuiet = 500 * time.Millisecond
	backlogLines = 500_000
)

// A streamEnd says how following one instance has ended, and the time of its last line.
type streamEnd struct {
	id   string
	last time.Time
	err  error
}

// follow prints output as it comes, from new instances too, until all that ref names has ended or is gone.
func (p *logPrinter) follow(ctx context.Context, c *client.Client, ref string, options client.LogOptions) error {
	if p.named {
		p.backlog, p.began = []namedLine{}, time.Now()
		p.quiet = time.AfterFunc(backlogQuiet, p.release)
		defer p.release()
	}
	followed, broken, active, ended := map[string]bool{}, map[string]time.Time{}, 0, make(chan streamEnd)
	for ; ; options.Tail = nil {
		instances, err := c.Instances(ctx, ref)
		gone := hasStatus(err, http.StatusNotFound)
		if err != nil && !gone {
			return err
		}
		p.mu.Lock()
		p.named = p.named || len(instances) > 1
		p.mu.Unlock()
		for _, instance := range instances {
			if instance.Node == "" || instance.State == api.StateLost || instance.Lent && len(instances) > 1 || followed[instance.ID] {
				continue
			}
			own := options
			if last := broken[instance.ID]; !last.IsZero() {
				own.Since = last.Add(time.Nanosecond)
			}
			followed[instance.ID], active = true, active+1
			go func() { ended <- p.followOne(ctx, c, instance, own) }()
		}
		finished := len(instances) > 0 && !slices.ContainsFunc(instances, func(i api.Instance) bool { return !i.State.Finished() })
		if active == 0 && (gone || finished) {
			return nil
		}
		select {
		case end := <-ended:
			switch active--; {
			case end.err == nil || hasStatus(end.err, http.StatusNotFound):
			case p.named && !finished && mayPass(end.err): // one silent node must not end the others' output
				last, told := broken[end.id]
				if !told {
					note("%v; trying again", end.err)
				}
				if end.last.After(last) {
					last = end.last
				}
				broken[end.id], followed[end.id] = last, false
				time.Sleep(time.Second)
			default:
				return end.err
			}
		case <-time.After(time.Second):
		}
	}
}

func mayPass(err error) bool {
	return errors.Is(err, client.ErrUnreachable) || hasStatus(err, http.StatusBadGateway) || hasStatus(err, http.StatusServiceUnavailable)
}

func (p *logPrinter) followOne(ctx context.Context, c *client.Client, instance api.Instance, options client.LogOptions) streamEnd {
	end := streamEnd{id: instance.ID}
	for line, err := range c.Logs(ctx, instance.ID, options) {
		if err != nil {
			end.err = fmt.Errorf("follow %s: %w", instance.Name, err)
			break
		}
		if end.last, end.err = line.Time, p.take(namedLine{instance.Name, line}); end.err != nil {
			break
		}
	}
	return end
}

func (p *logPrinter) take(line namedLine) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.backlog == nil {
		p.print(line)
		return p.out.Flush()
	}
	if p.backlog = append(p.backlog, line); line.Time.Before(p.began) && len(p.backlog) < backlogLines {
		p.quiet.Reset(backlogQuiet)
	}
	return nil
}

// release prints the backlog in the order of time. A failure to write shows with the next line.
func (p *logPrinter) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	slices.SortStableFunc(p.backlog, byTime)
	for _, line := range p.backlog {
		p.print(line)
	}
	p.backlog, _ = nil, p.out.Flush()
}
