package store

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/hostler/hostler/internal/panics"
)

const (
	// maxTxRows keeps a transaction inside one commit, and so atomic.
	maxTxRows = 120
	// fullTxRows leaves room for the step that a loop is in the middle of.
	fullTxRows = 100
)

// Changes lists the rows that transactions wrote. Table.Changed reads it.
type Changes []change

type change struct {
	table         *layout
	key           string
	before, after Row
	// encoded is the JSON of after, once the transaction has ended.
	encoded []byte
}

// A Tx is a transaction. It sees its own writes, and those of earlier
// transactions that are not yet durable.
type Tx struct {
	View    *View
	changes Changes
	rewrite Rewriter
	// unindexed is the first panic of an index over a row that it has written.
	unindexed error
}

// Full reports whether a loop should stop writing and go on in a later transaction.
func (tx *Tx) Full() bool { return len(tx.changes) >= fullTxRows }

// Fits reports whether so many more rows can be written.
func (tx *Tx) Fits(rows int) bool { return len(tx.changes)+rows <= maxTxRows }

// HalfFull is Full for a step that has a good deal more to write after its loop.
func (tx *Tx) HalfFull() bool { return len(tx.changes) >= fullTxRows/2 }

func (tx *Tx) write(table *layout, key string, row Row) {
	at := slices.IndexFunc(tx.changes, func(c change) bool { return c.table == table && c.key == key })
	switch {
	case at < 0:
		tx.changes = append(tx.changes, change{table: table, key: key, before: tx.View.tables[table.slot].rows[key], after: row})
	case reflect.DeepEqual(row, tx.changes[at].before): // changed back
		row = tx.changes[at].before
		tx.changes = slices.Delete(tx.changes, at, at+1)
	default:
		tx.changes[at].after = row
	}
	tx.unindexed = cmp.Or(tx.unindexed, tx.View.set(table, key, row))
}

// run calls update, and undoes its writes unless it succeeds. A panic over one
// object must not stop the server, so it becomes an error.
func (tx *Tx) run(update func(*Tx) error, shadow func(*View, Changes)) error {
	err := panics.Catch(func() error {
		if err := update(tx); err != nil || tx.unindexed != nil {
			return cmp.Or(err, tx.unindexed)
		}
		if len(tx.changes) > maxTxRows {
			return fmt.Errorf("%w: a transaction wrote %d rows, over the limit of %d", panics.ErrInternal, len(tx.changes), maxTxRows)
		}
		if err := tx.encode(); err != nil {
			return err
		}
		if shadow != nil && len(tx.changes) > 0 {
			shadow(tx.View, tx.changes)
		}
		return nil
	})
	if err != nil {
		tx.undo()
	}
	return err
}

// encode is part of the transaction, because a row that failed later, in its commit, would end the term.
func (tx *Tx) encode() (err error) {
	for i := range tx.changes {
		if c := &tx.changes[i]; c.after != nil {
			if c.encoded, err = json.Marshal(c.after); err != nil {
				return fmt.Errorf("%w: a row of %s cannot be stored: %w", panics.ErrInternal, c.table.name, err)
			}
		}
	}
	return nil
}

func (tx *Tx) undo() {
	for _, change := range tx.changes {
		_ = tx.View.set(change.table, change.key, change.before)
	}
	tx.changes = nil
}
