package script

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dop251/goja"
	"github.com/dop251/goja/file"
	"github.com/dop251/goja/parser"

	"github.com/hostler/hostler/internal/blueprint"
)

const (
	maxCalls = 2000
	// maxCallers is how many of the calls that led to an error are listed.
	maxCallers = 5
	maxLogSize = 64 << 10
	bundleName = "<bundle>"
)

// A run is one execution of a script.
type run struct {
	request
	vm     *goja.Runtime
	bundle *bundle
	code   *file.File
	marks  marks
	params parameters
	notes  []string
	logged int
}

func newRun(asked request) *run {
	r := &run{request: asked, vm: goja.New()}
	r.params = parameters{run: r, read: map[string]bool{}}
	return r
}

func (r *run) answer() (result answer) {
	defer func() {
		// The engine panics on some sizes that it could never allocate.
		if failure := recover(); failure != nil {
			result = answer{Faults: blueprint.Errors{r.start().Fault("the script could not be run: %v", failure)}}
		}
	}()
	var faults blueprint.Errors
	if r.bundle, faults = newBundle(r.start()); faults != nil {
		return answer{Faults: faults}
	}
	out := &document{run: r, inside: map[*goja.Object]bool{}}
	if err := r.execute(out); err != nil {
		return answer{Faults: r.explain(err), Unset: r.params.unset, Notes: r.notes}
	}
	result = answer{Document: out.text.Bytes(), Origins: out.origins, Notes: append(r.notes, r.params.unread()...)}
	if out.hasGaps {
		result.Unset = r.params.unset
	}
	return result
}

func (r *run) execute(out *document) error {
	// With source maps, the parser would read whichever file a comment names.
	tree, err := parser.ParseFile(nil, bundleName, r.bundle.code, 0, parser.WithDisableSourceMaps)
	if err != nil {
		return err
	}
	r.code = tree.File
	markLiterals(tree)
	program, err := goja.CompileAST(tree, true)
	if err != nil {
		return err
	}
	if err := errors.Join(r.furnish(), r.marks.install(r.vm)); err != nil {
		return err
	}
	if _, err := r.vm.RunProgram(program); err != nil {
		return err
	}
	var value goja.Value
	if err := r.within(func() {
		if exports, ok := r.vm.Get(exportsName).(*goja.Object); ok {
			value = exports.Get("default")
		}
	}); err != nil {
		return err
	}
	if function, ok := goja.AssertFunction(value); ok {
		if value, err = function(goja.Undefined(), r.vm.NewDynamicObject(&r.params)); err != nil {
			return err
		}
	}
	var fault error
	err = r.within(func() { fault = out.writeRoot(value) })
	return errors.Join(err, fault)
}

// within runs Go code that may call back into the script, by a getter for one, and so throw or be interrupted.
func (r *run) within(action func()) error {
	call, _ := goja.AssertFunction(r.vm.ToValue(action))
	_, err := call(goja.Undefined())
	return err
}

// furnish takes from the engine what differs between runs, and gives it a console.
func (r *run) furnish() error {
	r.vm.SetMaxCallStackSize(maxCalls)
	r.vm.SetParserOptions(parser.WithDisableSourceMaps)
	r.vm.SetTimeSource(func() time.Time {
		panic(r.vm.NewTypeError("a script cannot read the clock, so that every run gives the same blueprint; pass the time with --var"))
	})
	r.vm.SetRandSource(func() float64 {
		panic(r.vm.NewTypeError("a script has no random numbers, so that every run gives the same blueprint; pass one with --var, or use a secret"))
	})
	console := r.vm.NewObject()
	errs := []error{r.vm.Set("console", console)}
	for _, name := range []string{"log", "info", "warn", "error", "debug"} {
		errs = append(errs, console.Set(name, r.log))
	}
	for _, name := range []string{"WeakRef", "FinalizationRegistry"} {
		errs = append(errs, r.vm.GlobalObject().Delete(name))
	}
	return errors.Join(errs...)
}

func (r *run) log(call goja.FunctionCall) goja.Value {
	if r.logged > maxLogSize {
		return goja.Undefined()
	}
	var words []string
	for _, argument := range call.Arguments {
		words = append(words, describe(argument))
	}
	text := strings.Join(words, " ")
	if r.logged += len(text) + 1; r.logged > maxLogSize {
		text = "the rest of the script's log is left out"
	}
	r.notes = append(r.notes, strings.Split(text, "\n")...)
	return goja.Undefined()
}

// describe spells a value for people.
func describe(value goja.Value) string {
	if object, ok := value.(*goja.Object); ok && (object.ClassName() == "Object" || object.ClassName() == "Array") {
		if text, err := object.MarshalJSON(); err == nil {
			return string(text)
		}
	}
	return value.String()
}

// places returns the frames that are in the script's files, innermost first. There is at least one.
func (r *run) places(frames []goja.StackFrame) (places []blueprint.Origin) {
	for _, frame := range frames {
		if frame.SrcName() != bundleName {
			continue
		}
		if place, ok := r.bundle.origin(frame.Position()); ok && len(places) <= maxCallers && !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	if places == nil {
		return []blueprint.Origin{r.start()}
	}
	return places
}

func (r *run) here() blueprint.Origin { return r.places(r.vm.CaptureCallStack(0, nil))[0] }

// origin returns the source of a position in the bundle.
func (r *run) origin(at file.Position) blueprint.Origin {
	if place, ok := r.bundle.origin(at); ok {
		return place
	}
	return r.start()
}

func (r *run) explain(err error) blueprint.Errors {
	if fault, ok := errors.AsType[blueprint.Error](err); ok {
		return blueprint.Errors{fault}
	}
	if list, ok := errors.AsType[parser.ErrorList](err); ok {
		return blueprint.Errors{r.origin(list[0].File.Position(list[0].Offset)).Fault("%s", list[0].Message)}
	}
	if failure, ok := errors.AsType[*goja.CompilerSyntaxError](err); ok && failure.File != nil {
		return blueprint.Errors{r.origin(failure.File.Position(failure.Offset)).Fault("%s", failure.Message)}
	}
	if stop, ok := errors.AsType[*goja.InterruptedError](err); ok {
		return r.trace(stop.Stack(), fmt.Sprint(stop.Value()))
	}
	if overflow, ok := errors.AsType[*goja.StackOverflowError](err); ok {
		return r.trace(overflow.Stack(), tooDeep)
	}
	thrown, ok := errors.AsType[*goja.Exception](err)
	if !ok {
		return blueprint.Errors{r.start().Fault("%v", err)}
	}
	message := "the script threw a value that cannot be printed"
	_ = r.within(func() { message = fmt.Sprintf("%.2000s", describe(thrown.Value())) })
	name, _ := strings.CutSuffix(strings.TrimPrefix(message, "ReferenceError: "), " is not defined")
	if slices.Contains([]string{"process", "Deno", "fetch", "XMLHttpRequest", "setTimeout", "crypto", "performance"}, name) || strings.Contains(message, "Dynamic require of") {
		message += "; a script has no environment, network or clock, and only the files that it imports by name; pass values with --var"
	}
	return r.trace(thrown.Stack(), message)
}

func (r *run) trace(frames []goja.StackFrame, message string) (faults blueprint.Errors) {
	for _, place := range r.places(frames) {
		faults, message = append(faults, place.Fault("%s", message)), "note: called from here"
	}
	return faults
}
