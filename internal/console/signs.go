package console

import "regexp"

// The built-in events.
const (
	Login            = "login"
	CloudInitStarted = "cloud-init-started"
	UserDataStarted  = "user-data-started"
	// UserDataFinished comes whatever the outcome, and CloudInitFinished only if CloudInitFailed has not.
	UserDataFinished  = "user-data-finished"
	CloudInitFinished = "cloud-init-finished"
	CloudInitFailed   = "cloud-init-failed"
	KernelPanic       = "kernel-panic"
)

// A sign is text that shows an event.
type sign struct {
	name, pattern string
	// prompt says that it counts at once, since its line may never end.
	prompt bool
	// unless is for the lines that only look like it.
	unless *regexp.Regexp
}

// The wording is that of cloud-init 22.4 to 26.1. User-data can replace its last message, and then only systemd's is left.
const (
	finalStage    = `(cloud-final|Execute cloud user/final|Cloud-init: Final Stage)`
	finalFailed   = `Failed to start ` + finalStage
	finalFinished = `Cloud-init v\. \S+ finished at |Finished ` + finalStage
	// Most warnings are about deprecated keys or the schema, and stop nothing.
	failure = `\[(WARNING|ERROR|CRITICAL)\]: (` +
		`Failed to run module |Running module \S+ .*failed|failed stage |Can not apply stage |` +
		`Failed loading yaml blob|Failed at merging in cloud config|Unhandled (non-multipart|unknown content-type) |Ignoring jinja template |` +
		`Consuming user data failed|Failed calling handler |Boothooks |No instance datasource found)`
	// With no other source, cloud-init finishes without ever having seen the user-data.
	noDrive = `Cloud-init v\. \S+ finished at .* Datasource DataSourceNone\b`
)

// builtIn has a failure before the end that it rules out, since one line can show both.
var builtIn = []sign{
	{name: Login, pattern: `^ *(\S+ )?login:`, prompt: true, unless: regexp.MustCompile(`^ *Last login:`)},
	{name: CloudInitStarted, pattern: `Cloud-init v\. \S+ running '`},
	{name: UserDataStarted, pattern: `Cloud-init v\. \S+ running 'modules:final'`},
	// Bad YAML is called empty too, but only after a warning of its own.
	{name: CloudInitFailed, pattern: failure + `|` + finalFailed + `|` + noDrive, unless: regexp.MustCompile(`: empty cloud config$`)},
	{name: UserDataFinished, pattern: finalFinished + `|` + finalFailed},
	{name: CloudInitFinished, pattern: finalFinished},
	{name: KernelPanic, pattern: `Kernel panic - not syncing`},
}
