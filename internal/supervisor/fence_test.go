//go:build linux

package supervisor

import (
	"os"
	"testing"
	"time"
)

func TestADamagedLeaseFileDoesNotEndALeaseThatWasRead(t *testing.T) {
	c := &Client{Dir: t.TempDir()}
	left := Fence{Lease: c.LeasePath(), After: time.Hour}.watch()
	if left() > 0 {
		t.Fatal("there is time left with no lease")
	}
	if err := c.RenewLease(Clock()); err != nil {
		t.Fatal(err)
	}
	granted := left()
	for _, content := range []string{"", "0000", "\x00rubbish"} {
		if err := os.WriteFile(c.LeasePath(), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if now := left(); now <= 0 || now > granted {
			t.Fatalf("after %q, %s is left of %s", content, now, granted)
		}
	}
}
