package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"iter"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// These tests hold the program's own messages to the standard of the pages.

// syntax yields every node of the program's source, with its place.
func syntax(t *testing.T) iter.Seq2[token.Position, ast.Node] {
	t.Helper()
	var files []*ast.File
	places := token.NewFileSet()
	for _, dir := range []string{"api", "client", "internal"} {
		if err := filepath.WalkDir(filepath.Join(root, dir), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Name() == "node_modules" {
				return fs.SkipDir
			}
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(places, path, nil, parser.SkipObjectResolution)
			files = append(files, file)
			return err
		}); err != nil {
			t.Fatal(err)
		}
	}
	return func(yield func(token.Position, ast.Node) bool) {
		for _, file := range files {
			for node := range ast.Preorder(file) {
				if !yield(places.Position(node.Pos()), node) {
					return
				}
			}
		}
	}
}

// textOf returns the value of a string literal, or "".
func textOf(node ast.Node) (text string) {
	if literal, is := node.(*ast.BasicLit); is && literal.Kind == token.STRING {
		text, _ = strconv.Unquote(literal.Value)
	}
	return text
}

func TestTheCommandsAndFlagsInMessagesExist(t *testing.T) {
	quoted, seen := regexp.MustCompile("`((?:sudo )?hostler [^`]+)"), map[string]bool{}
	for place, node := range syntax(t) {
		for _, span := range quoted.FindAllStringSubmatch(textOf(node), -1) {
			if seen[span[1]] {
				continue
			}
			seen[span[1]] = true
			// In one message a command's last word is left to fill in.
			if err := checkMention(strings.Replace(span[1], "rotate %s", "rotate ca", 1)); err != nil {
				t.Errorf("%s: %v", place, err)
			}
		}
	}
	if !seen["hostler doctor"] {
		t.Errorf("the messages name only %v", seen)
	}
}

// Those for which a semicolon and a next step would say nothing more.
var refusalsThatSayAll = []string{
	// Their faults follow.
	"%s is not valid", "a port of %s is not free, so nothing was changed", "an image of %s is not available, so nothing was changed",
	// They are, or end with, the step.
	"%s %s", "this cluster %s", "people sign in by %s too, so %s", "%s takes %s", "the overlap must be from 0s to %s",
	"send a Kerberos ticket as `Authorization: Negotiate TOKEN`, as `hostler login --method kerberos` does",
	// They pass between a node and the leader, which know what to do.
	"that is not one of Ceph's commands", "%s is not expected on this node", "the import was called off", "the volume is no longer this node's",
	"%.200q are not addresses of clients", "this node has been removed from the cluster", "no such volume is moving to this node",
	"%s runs nothing that has this credential", "the image %.19s is not assigned to this node", "no other node that is up has it",
	"only a server has an admin's token", "%s runs nothing that uses these secrets", "the instance is not leaving this node",
}

// A refusal that ends with a cause from elsewhere leaves the step to that, and the server adds one to a failure of its own.
func TestARefusalSaysWhatToDoNext(t *testing.T) {
	passesOn, unused := regexp.MustCompile(`(^|: |because )%[sv]$`), slices.Clone(refusalsThatSayAll)
	for place, node := range syntax(t) {
		call, is := node.(*ast.CallExpr)
		if !is || len(call.Args) < 2 || lastName(call.Fun) != "Problemf" ||
			slices.Contains([]string{"StatusInternalServerError", "StatusBadGateway", "StatusServiceUnavailable"}, lastName(call.Args[0])) {
			continue
		}
		text := textOf(call.Args[1])
		unused = slices.DeleteFunc(unused, func(said string) bool { return said == text })
		if text != "" && !strings.Contains(text, "; ") && !passesOn.MatchString(text) && !slices.Contains(refusalsThatSayAll, text) {
			t.Errorf("%s: %q needs a semicolon, and then what to do", place, text)
		}
	}
	if len(unused) > 0 {
		t.Errorf("no refusal says %q any more", unused)
	}
}

// lastName returns a name without its package.
func lastName(expression ast.Expr) string {
	switch named := expression.(type) {
	case *ast.SelectorExpr:
		return named.Sel.Name
	case *ast.Ident:
		return named.Name
	}
	return ""
}
