package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/hostler/hostler/internal/cli"
	"github.com/hostler/hostler/internal/manual"
)

// These tests hold the written pages to the code, as far as that needs no node. The end-to-end tests run their examples.

func allPages(t *testing.T) []manual.Page {
	t.Helper()
	all, err := manual.ReadAll(root)
	if err != nil || len(all) < 2 {
		t.Fatal(len(all), err)
	}
	return all
}

// find returns the command that args name in a fresh tree, with its flags parsed.
func find(args []string) (*cobra.Command, error) {
	command, rest, err := cli.Commands().Find(args)
	if err != nil {
		return nil, err
	}
	command.InitDefaultHelpFlag()
	command.FParseErrWhitelist.UnknownFlags = false
	return command, command.ParseFlags(rest)
}

func accepts(args []string) error {
	command, err := find(args)
	if err != nil || command.DisableFlagParsing || command.Flags().Changed("help") {
		return err
	}
	if strings.HasSuffix(command.Use, " COMMAND") && command.HasSubCommands() {
		return fmt.Errorf("%s has no such command", command.CommandPath())
	}
	return errors.Join(command.ValidateArgs(command.Flags().Args()), command.ValidateRequiredFlags(), command.ValidateFlagGroups())
}

func TestOnlyGoodCommandLinesAreAccepted(t *testing.T) {
	for line, good := range map[string]bool{
		"scale a/b 3 --timeout 5m": true, "node ls -o json": true,
		"scale a/b": false, "scale a/b 3 --timeout soon": false, "scale a/b 3 --wait": false, "node list-all": false, "sacle a/b 3": false,
	} {
		if err := accepts(strings.Fields(line)); (err == nil) != good {
			t.Errorf("%s: %v", line, err)
		}
	}
}

// The examples of every command's help are among these, in the reference.
func TestEveryCommandLineThatIsShownIsAccepted(t *testing.T) {
	for _, page := range allPages(t) {
		for _, block := range page.Blocks {
			if block.Language != "sh" {
				continue
			}
			statements, err := manual.Statements(block.Text)
			if err != nil {
				t.Errorf("%s: %v", block.Place, err)
			}
			for _, statement := range statements {
				for _, args := range statement.Calls {
					if err := accepts(args); err != nil {
						t.Errorf("%s: %s: %v", block.Place, statement.Text, err)
					}
				}
			}
		}
	}
}

var (
	mention  = regexp.MustCompile(`^(?:sudo )?hostler ((?:[a-z][a-z-]*(?: |$))+)`)
	longFlag = regexp.MustCompile(` --([a-z][a-z-]*)`)
)

// checkMention checks the command and the flags in a span of code, if that begins with hostler.
func checkMention(span string) error {
	words := mention.FindStringSubmatch(span)
	if words == nil {
		return nil
	}
	command, err := find(strings.Fields(words[1]))
	if err != nil || strings.HasSuffix(command.Use, " COMMAND") && command.HasSubCommands() && command.Flags().NArg() > 0 {
		return fmt.Errorf("there is no `%s`", span)
	}
	own, _, _ := strings.Cut(span, " -- ")
	for _, flag := range longFlag.FindAllStringSubmatch(own, -1) {
		if command.Flag(flag[1]) == nil {
			return fmt.Errorf("`%s`: there is no --%s", span, flag[1])
		}
	}
	return nil
}

func TestTheCommandsAndFlagsInSentencesExist(t *testing.T) {
	for _, page := range allPages(t) {
		for _, span := range page.Spans {
			if strings.HasSuffix(page.Path, "reference/commands.md") && strings.HasSuffix(span, " COMMAND") {
				continue
			}
			if err := checkMention(span); err != nil {
				t.Errorf("%s: %v", page.Path, err)
			}
		}
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	all := allPages(t)
	anchors, linked := map[string][]string{}, map[string]bool{}
	for _, page := range all {
		anchors[page.Path] = page.Anchors
	}
	for _, page := range all {
		for _, destination := range page.Links {
			if strings.Contains(destination, "://") {
				continue
			}
			file, anchor, _ := strings.Cut(destination, "#")
			target := page.Path
			if file != "" {
				target = filepath.Join(filepath.Dir(page.Path), file)
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !slices.Contains(anchors[target], anchor) {
				t.Errorf("%s: nothing is at %s", page.Path, destination)
			}
			linked[target] = linked[target] || filepath.Base(page.Path) == "README.md"
		}
	}
	for _, page := range all[1:] {
		if !linked[page.Path] {
			t.Errorf("%s is not listed in docs/README.md", page.Path)
		}
	}
}
