package store

import (
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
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
}

// A Tx is a transaction. It sees its own writes, and those of earlier
// transactions that are not yet durable.
type Tx struct {
	View    *View
	changes Changes
	rewrite Rewriter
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
	tx.View.set(table, key, row)
}

// run calls update, and undoes its writes unless it succeeds. A panic over one
// object must not stop the server, so it becomes an error.
func (tx *Tx) run(update func(*Tx) error, shadow func(*View, Changes)) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v\n%s", cause, debug.Stack())
		}
		if err != nil {
			tx.undo()
		}
	}()
	if err := update(tx); err != nil {
		return err
	}
	if len(tx.changes) > maxTxRows {
		return fmt.Errorf("internal error: a transaction wrote %d rows, over the limit of %d", len(tx.changes), maxTxRows)
	}
	if shadow != nil && len(tx.changes) > 0 {
		shadow(tx.View, tx.changes)
	}
	return nil
}

func (tx *Tx) undo() {
	for _, change := range tx.changes {
		tx.View.set(change.table, change.key, change.before)
	}
	tx.changes = nil
}
