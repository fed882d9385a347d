package script

import (
	"reflect"

	"github.com/dop251/goja"
	"github.com/dop251/goja/ast"
	"github.com/dop251/goja/file"
	"github.com/dop251/goja/unistring"
)

const (
	// markFunction is no identifier, so a script cannot shadow it.
	markFunction = "<mark>"
	// wholeObject is the key whose mark is that of the opening brace.
	wholeObject = "{}"
)

// marks holds a symbol for each key. Beside every key of an object literal, that symbol's property says where
// the key was written. Spreading and Object.assign copy it with the key, and so a value keeps its origin.
type marks struct{ symbols map[string]*goja.Symbol }

// markLiterals adds the marks to every object literal.
func markLiterals(program *ast.Program) {
	seen := map[ast.Node]bool{} // declarations are in the tree twice
	var visit func(v reflect.Value)
	visit = func(v reflect.Value) {
		switch v.Kind() {
		case reflect.Interface:
			visit(v.Elem())
		case reflect.Pointer:
			node, isNode := v.Interface().(ast.Node)
			if v.IsNil() || seen[node] {
				return
			}
			seen[node] = isNode
			visit(v.Elem())
			if literal, ok := node.(*ast.ObjectLiteral); ok {
				markLiteral(literal)
			}
		case reflect.Slice:
			for i := range v.Len() {
				visit(v.Index(i))
			}
		case reflect.Struct:
			for i := range v.NumField() {
				if v.Field(i).CanInterface() {
					visit(v.Field(i))
				}
			}
		}
	}
	visit(reflect.ValueOf(program.Body))
}

func markLiteral(literal *ast.ObjectLiteral) {
	var properties []ast.Property
	mark := func(key unistring.String, at file.Idx) {
		properties = append(properties, &ast.PropertyKeyed{
			Kind: ast.PropertyKindValue, Computed: true, Value: &ast.NumberLiteral{Idx: at, Value: int64(at)},
			Key: &ast.CallExpression{
				Callee: &ast.Identifier{Name: markFunction, Idx: at}, ArgumentList: []ast.Expression{&ast.StringLiteral{Idx: at, Value: key}},
				LeftParenthesis: at, RightParenthesis: at,
			},
		})
	}
	for _, property := range literal.Value {
		properties = append(properties, property)
		switch property := property.(type) {
		case *ast.PropertyShort:
			mark(property.Name.Name, property.Name.Idx)
		case *ast.PropertyKeyed:
			if key, ok := property.Key.(*ast.StringLiteral); ok {
				mark(key.Value, key.Idx)
			}
		}
	}
	mark(wholeObject, literal.LeftBrace)
	literal.Value = properties
}

// hideMarks keeps the marks from code that lists all of an object's keys.
const hideMarks = `for (const [holder, name] of [[Reflect, "ownKeys"], [Object, "getOwnPropertySymbols"]]) {
	const list = holder[name];
	holder[name] = object => list(object).filter(key => typeof key != "symbol" || key.description != "` + markFunction + `");
}`

func (m *marks) install(vm *goja.Runtime) error {
	m.symbols = map[string]*goja.Symbol{}
	symbolFor := vm.ToValue(func(call goja.FunctionCall) goja.Value {
		key := call.Argument(0).String()
		if m.symbols[key] == nil {
			m.symbols[key] = goja.NewSymbol(markFunction)
		}
		return m.symbols[key]
	})
	if _, err := vm.RunString(hideMarks); err != nil {
		return err
	}
	return vm.GlobalObject().DefineDataProperty(markFunction, symbolFor, goja.FLAG_FALSE, goja.FLAG_FALSE, goja.FLAG_FALSE)
}

// find returns where in the code a key of a value was written.
func (m *marks) find(code *file.File, value goja.Value, key string) (file.Position, bool) {
	object, ok := value.(*goja.Object)
	if !ok || m.symbols[key] == nil {
		return file.Position{}, false
	}
	mark := object.GetSymbol(m.symbols[key])
	if !goja.IsNumber(mark) {
		return file.Position{}, false
	}
	offset := int(mark.ToInteger()) - code.Base()
	if offset < 0 || offset >= len(code.Source()) {
		return file.Position{}, false
	}
	return code.Position(offset), true
}
