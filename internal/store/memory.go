package store

import (
	"context"
	"maps"
	"sync"
)

// Memory is a Backend that forgets everything with its process, for tests and
// simulation. The zero value is empty.
type Memory struct {
	mu     sync.Mutex
	values map[string][]byte
}

// Load implements Backend.
func (m *Memory) Load(context.Context) (map[string][]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.values), nil
}

// Commit implements Backend.
func (m *Memory) Commit(_ context.Context, writes []Write) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil {
		m.values = map[string][]byte{}
	}
	for _, write := range writes {
		if write.Value == nil {
			delete(m.values, write.Key)
		} else {
			m.values[write.Key] = write.Value
		}
	}
	return nil
}
