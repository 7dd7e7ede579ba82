package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/alecthomas/kong"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// secretTag marks a string flag --NAME as a secret, which gives it a twin, --NAME-file.
const secretTag = "secret"

const maxSecretFileBytes = 64 << 10

// addSecretFileFlags puts each twin right after its secret flag.
func addSecretFileFlags(app *kong.Application) error {
	return kong.Visit(app, func(visited kong.Visitable, next kong.Next) error {
		node, ok := visited.(*kong.Node)
		if !ok {
			return next(nil)
		}
		var flags []*kong.Flag
		for _, flag := range node.Flags {
			flags = append(flags, flag)
			if !flag.Tag.Has(secretTag) {
				continue
			}
			if flag.Target.Kind() != reflect.String {
				return fmt.Errorf("--%s has the tag %q, so it must be a string", flag.Name, secretTag)
			}
			flags = append(flags, newFileFlag(flag))
		}
		node.Flags = flags
		return next(nil)
	})
}

func newFileFlag(secret *kong.Flag) *kong.Flag {
	help := "File that holds --" + secret.Name + "."
	file := &kong.Flag{Group: secret.Group, Hidden: secret.Hidden, PlaceHolder: "FILE"}
	for _, variable := range secret.Envs {
		file.Envs = append(file.Envs, variable+"_FILE")
	}
	file.Value = &kong.Value{
		Flag: file, Name: secret.Name + "-file", Help: help, OrigHelp: help, Tag: &kong.Tag{Envs: file.Envs},
		Mapper: secret.Mapper, Target: reflect.ValueOf(new(string)).Elem(), DefaultValue: reflect.ValueOf(new(string)).Elem(),
	}
	return file
}

// readSecretFiles fills in the secrets of the chosen command only, so that a container need not
// hold the files of commands that it does not run. kong calls it for each word of the command line.
func readSecretFiles(line *kong.Context, word *kong.Path) error {
	if word.App == nil {
		return nil
	}
	flags := line.Flags()
	for i, flag := range flags {
		// A hidden flag is one that the command accepts and does not use.
		if flag.Tag.Has(secretTag) && !flag.Hidden {
			if err := fillSecret(line, flag, flags[i+1]); err != nil {
				return err
			}
		}
	}
	return nil
}

// fillSecret lets the command line win over the variables, as it does for any flag. Two forms in the same place are an error.
func fillSecret(line *kong.Context, secret, file *kong.Flag) error {
	source, rival := "--"+file.Name, ""
	switch {
	case typed(line, file.Name):
		if typed(line, secret.Name) {
			rival = "--" + secret.Name
		}
	case !typed(line, secret.Name) && setVariable(file) != "":
		source, rival = setVariable(file), setVariable(secret)
	default:
		return nil
	}
	if rival != "" {
		return fmt.Errorf("give %s or %s, not both", rival, source)
	}
	path, _ := line.FlagValue(file).(string)
	value, err := readSecret(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		// The path is left out, because it may be the secret itself, given to the wrong flag.
		return fmt.Errorf("%s: cannot read the file: %w", source, failure.Err)
	}
	if err != nil {
		return fmt.Errorf("%s: %s %w", source, path, err)
	}
	secret.Target.SetString(value)
	return nil
}

// setVariable is the name of the flag's variable if that is set, or else "".
func setVariable(flag *kong.Flag) string {
	if i := slices.IndexFunc(flag.Envs, func(variable string) bool { return os.Getenv(variable) != "" }); i >= 0 {
		return flag.Envs[i]
	}
	return ""
}

// readSecret returns the file's one line. Spaces stay, since a password may begin or end with one.
func readSecret(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	saved, err := io.ReadAll(io.LimitReader(file, maxSecretFileBytes+1))
	if err != nil {
		return "", err
	}
	if len(saved) > maxSecretFileBytes {
		return "", fmt.Errorf("is larger than %d KiB", maxSecretFileBytes>>10)
	}
	// Windows PowerShell's > writes UTF-16 with a byte order mark.
	content, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	if err != nil || bytes.ContainsRune(content, utf8.RuneError) || bytes.ContainsRune(content, 0) {
		return "", errors.New("is not text: save it as UTF-8")
	}
	lines := strings.FieldsFunc(string(content), func(r rune) bool { return r == '\r' || r == '\n' })
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.TrimSpace(line) == "" })
	switch len(lines) {
	case 0:
		return "", errors.New("is empty")
	case 1:
		return lines[0], nil
	}
	return "", fmt.Errorf("has %d lines: it must hold one secret and nothing else", len(lines))
}
