package server

import (
	"cmp"
	"encoding/base64"
	"iter"
	"net/http"
	"slices"
	"strconv"

	"github.com/hostler/hostler/api"
	"github.com/hostler/hostler/internal/state"
)

// Chronology is the parameters of a list whose items have sequence numbers.
type Chronology struct {
	Paging
	Newest bool   `query:"newest" doc:"List the newest first."`
	Before uint64 `query:"before" doc:"Only those with a lower sequence number."`
}

// chronicle returns a page of the rows that pick accepts. They may come in any order, and only those that may be on the page are sorted.
func chronicle[Row, Item any](c Chronology, rows iter.Seq[*Row], pick func(*Row) (sequence uint64, picked bool), item func(*Row) Item) (api.Page[Item], error) {
	key, err := base64.RawURLEncoding.DecodeString(c.After)
	after, fault := strconv.ParseUint(cmp.Or(string(key), "0"), 10, 64)
	if err != nil || fault != nil {
		return api.Page[Item]{}, api.Problemf(http.StatusUnprocessableEntity, "%.80q is not the next of a page", c.After)
	}
	type numbered struct {
		sequence uint64
		row      *Row
	}
	order := func(a, b numbered) int {
		if c.Newest {
			a, b = b, a
		}
		return cmp.Compare(a.sequence, b.sequence)
	}
	var first []numbered
	narrow := func() {
		slices.SortFunc(first, order)
		first = first[:min(len(first), c.Limit)]
	}
	result, left := api.Page[Item]{Items: []Item{}}, 0
	for row := range rows {
		sequence, picked := pick(row)
		if !picked || c.Before != 0 && sequence >= c.Before {
			continue
		}
		if result.Total++; after != 0 && order(numbered{sequence: sequence}, numbered{sequence: after}) <= 0 {
			continue
		}
		if left, first = left+1, append(first, numbered{sequence, row}); len(first) > 2*c.Limit {
			narrow()
		}
	}
	narrow()
	for _, entry := range first {
		result.Items = append(result.Items, item(entry.row))
	}
	if left > len(first) {
		result.Next = base64.RawURLEncoding.EncodeToString([]byte(state.EventKey(first[len(first)-1].sequence)))
	}
	return result, nil
}
