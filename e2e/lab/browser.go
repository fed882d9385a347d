//go:build linux

package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
)

// A Browser is a headless Chromium on a node's host. The test fails if a page throws, or breaks its content security policy.
type Browser struct {
	t   testing.TB
	ctx context.Context
	// Origin is like https://127.0.0.1:7460.
	Origin string
}

// Browse returns a browser that `hostler dashboard` has signed in with the node's credential.
func (n *Node) Browse() *Browser {
	t := n.t
	t.Helper()
	if _, err := exec.LookPath("chromium"); err != nil {
		t.Skipf("%v; the Makefile installs it", err)
	}
	profile, err := os.MkdirTemp(scratch, "chromium") // its helpers may write there for a moment after it has gone
	Check(t, err)
	allocator, release := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.NoSandbox, chromedp.DisableGPU, chromedp.IgnoreCertErrors, chromedp.Flag("no-proxy-server", true), chromedp.UserDataDir(profile),
		chromedp.ModifyCmdFunc(func(command *exec.Cmd) {
			there := n.Command("chromium", command.Args[1:]...)
			command.Path, command.Args, command.SysProcAttr = there.Path, there.Args, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		}))...)
	ctx, cancel := chromedp.NewContext(allocator)
	b := &Browser{t: t, ctx: ctx}
	var listening sync.WaitGroup
	t.Cleanup(func() { cancel(); release(); listening.Wait() })
	Check(t, chromedp.Do(ctx))
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for message, ended := range messages {
			if ended != nil {
				return
			}
			if message.Type == chromedp.ConsoleException || message.Type == chromedp.ConsoleError && message.Source != "network" {
				t.Errorf("in the browser: %s", message.Text)
			}
		}
	})
	b.Do(chromedp.EmulateViewport(1360, 860))
	b.SignIn(n)
	return b
}

// SignIn opens a link that is made with a node's credential.
func (b *Browser) SignIn(n *Node) {
	b.t.Helper()
	link := strings.TrimSpace(n.Must("dashboard", "--print"))
	b.Origin, _, _ = strings.Cut(link, "/ui/")
	b.Do(chromedp.Navigate("about:blank"), chromedp.Navigate(link))
	b.Sees("Sign out")
}

// act runs an action, which must succeed.
func act[T any](b *Browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	Check(b.t, err)
	return result
}

// Do runs actions, which must succeed.
func (b *Browser) Do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	for _, action := range actions {
		act(b, action)
	}
}

// Visit loads an address like /ui/nodes.
func (b *Browser) Visit(path string) {
	b.t.Helper()
	b.Do(chromedp.Navigate(b.Origin + path))
}

// Eval returns the value of an expression, or of the promise that it gives.
func Eval[T any](b *Browser, expression string) T {
	b.t.Helper()
	return act(b, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// Text returns all that the page shows, with single spaces.
func (b *Browser) Text() string {
	b.t.Helper()
	return strings.Join(strings.Fields(Eval[string](b, `document.body?.innerText ?? ""`)), " ")
}

// Cookies counts those that the browser would send, which no script can see.
func (b *Browser) Cookies() int {
	b.t.Helper()
	found, err := chromedp.Call(b.ctx, network.GetCookies, network.GetCookiesParams{})
	Check(b.t, err)
	return len(found.Cookies)
}

// Sees waits until the page shows all the texts at once.
func (b *Browser) Sees(texts ...string) {
	b.t.Helper()
	Eventually(b.t, func() error {
		shown := b.Text()
		for _, text := range texts {
			if !strings.Contains(shown, text) {
				return fmt.Errorf("the page does not show %q: %s", text, shown)
			}
		}
		return nil
	})
}

// Misses waits until the page does not show a text.
func (b *Browser) Misses(text string) {
	b.t.Helper()
	Eventually(b.t, func() error {
		shown := b.Text()
		return Unless(!strings.Contains(shown, text), "the page still shows %q: %s", text, shown)
	})
}

// Click waits for a link or a button with exactly that text or label, and presses the first. While a dialog is open, only its own count.
func (b *Browser) Click(text string) {
	b.t.Helper()
	quoted, _ := json.Marshal(text)
	Eventually(b.t, func() error {
		return Unless(Eval[bool](b, `[...(document.querySelector("dialog[open]") ?? document).querySelectorAll("a, button:enabled, summary")]
			.filter((e) => [e.textContent.trim(), e.ariaLabel].includes(`+string(quoted)+`)).slice(0, 1).map((e) => e.click()).length > 0`), "there is nothing named %q to press: %s", text, b.Text())
	})
}

// Type presses keys in the element that a selector finds. A \r is Enter.
func (b *Browser) Type(selector, keys string) {
	b.t.Helper()
	b.Do(chromedp.Focus(chromedp.CSS(selector)))
	for _, key := range keys { // chromedp's own KeyEvent sends a character even if the page has taken the key, which types it twice in a terminal
		press := input.DispatchKeyEventParams{Key: string(key), Text: string(key)}
		if key == '\r' {
			press.Key, press.WindowsVirtualKeyCode = "Enter", 13
		}
		for _, press.Type = range []input.DispatchKeyEventType{"keyDown", "keyUp"} {
			_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, press)
			Check(b.t, err)
		}
	}
}

// Shoot checks that the page fits a phone's width. If HOSTLER_SCREENSHOTS names a directory, it also saves it there in light, in dark, and as on a phone.
func (b *Browser) Shoot(name string) {
	b.t.Helper()
	dir := os.Getenv("HOSTLER_SCREENSHOTS")
	for _, look := range []struct {
		name, scheme  string
		width, height int64
	}{{"phone", "light", 390, 800}, {"dark", "dark", 1360, 860}, {"light", "light", 1360, 860}} {
		b.Do(chromedp.EmulateViewport(look.width, look.height))
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{
			{Name: "prefers-color-scheme", Value: look.scheme}, {Name: "prefers-reduced-motion", Value: "reduce"},
		}})
		Check(b.t, err)
		Eventually(b.t, func() error {
			excess := Eval[int](b, `new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => done(document.documentElement.scrollWidth - innerWidth))))`)
			return Unless(excess <= 0, "%s is %d pixels too wide for a window of %d", name, excess, look.width)
		})
		if dir != "" {
			b.Do(chromedp.EmulateViewport(look.width, Eval[int64](b, "document.documentElement.scrollHeight")))
			Check(b.t, os.WriteFile(filepath.Join(dir, name+"-"+look.name+".png"), act(b, chromedp.FullScreenshot(100)), 0o644))
		}
	}
}
