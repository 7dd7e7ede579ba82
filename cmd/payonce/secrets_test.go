package main

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func saveSecret(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "saved")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func parseError(t *testing.T, args ...string) error {
	t.Helper()
	parser, err := newParser(t.Context(), &cli{})
	require.NoError(t, err)
	_, err = parser.Parse(args)
	return err
}

func TestEveryFlagThatLooksLikeASecretCanComeFromAFile(t *testing.T) {
	t.Parallel()
	looksSecret := regexp.MustCompile(`(^|-)(key|secret|password|passphrase|token|credentials?|database|dsn)$`)
	parser, err := newParser(t.Context(), &cli{})
	require.NoError(t, err)
	found := 0
	require.NoError(t, kong.Visit(parser.Model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok && flag.Target.Kind() == reflect.String && looksSecret.MatchString(flag.Name) {
			found++
			assert.True(t, flag.Tag.Has(secretTag), `--%s looks like a secret: give its field the tag secret:""`, flag.Name)
		}
		return next(nil)
	}))
	require.NotZero(t, found)
}

func TestASecretFileIsReadAsPeopleSaveIt(t *testing.T) {
	t.Parallel()
	for name, content := range map[string]string{
		"bare":                "pä ss ",
		"echo":                "pä ss \n",
		"blank lines":         "\npä ss \n \n",
		"Notepad":             "\ufeffpä ss \r\n",
		"Windows PowerShell":  "\xff\xfep\x00\xe4\x00 \x00s\x00s\x00 \x00\r\x00\n\x00",
		"UTF-16, big-endian":  "\xfe\xff\x00p\x00\xe4\x00 \x00s\x00s\x00 ",
		"as large as allowed": "pä ss " + strings.Repeat("\n", maxSecretFileBytes-len("pä ss ")),
	} {
		got, err := readSecret(saveSecret(t, content))
		require.NoError(t, err, name)
		require.Equal(t, "pä ss ", got, name)
	}
}

func TestABadSecretFileIsAnErrorThatQuotesNoSecret(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ path, want string }{
		{saveSecret(t, ""), "is empty"},
		{saveSecret(t, "\ufeff \r\n"), "is empty"},
		{saveSecret(t, "hunter2\nhunter3\n"), "has 2 lines"},
		{saveSecret(t, "hunter2\xe4"), "is not text"},
		{saveSecret(t, "h\x00u\x00"), "is not text"},
		{saveSecret(t, strings.Repeat("hunter2", 10_000)), "is larger than 64 KiB"},
		{t.TempDir(), "cannot read the file"},
		{"hunter2", "cannot read the file"},
		{"", "cannot read the file"},
	} {
		err := parseError(t, "order", "--api-key-file", c.path)
		require.ErrorContains(t, err, "--api-key-file: ")
		require.ErrorContains(t, err, c.want)
		require.NotContains(t, err.Error(), "hunter")
	}
}

func TestTheCommandLineWinsOverAVariableInEitherForm(t *testing.T) {
	key := func(args ...string) string {
		return parse(t, append([]string{"payment"}, args...)...).Payment.Payment.ProviderKey
	}
	typedFile := "--provider-key-file=" + saveSecret(t, "typed_file")

	t.Setenv("PAYONCE_PROVIDER_KEY_FILE", saveSecret(t, "variable_file")+"\r")
	require.Equal(t, "variable_file", key())
	require.Equal(t, "typed", key("--provider-key=typed"))
	require.Equal(t, "typed_file", key(typedFile))
	require.EqualError(t, parseError(t, "payment", "--provider-key=typed", typedFile), "give --provider-key or --provider-key-file, not both")

	t.Setenv("PAYONCE_PROVIDER_KEY", "variable")
	require.Equal(t, "typed_file", key(typedFile))
	require.EqualError(t, parseError(t, "payment"), "give PAYONCE_PROVIDER_KEY or PAYONCE_PROVIDER_KEY_FILE, not both")
}

func TestACommandReadsOnlyItsOwnSecretFiles(t *testing.T) {
	t.Setenv("PAYONCE_ADMIN_KEY_FILE", saveSecret(t, "operator\n"))
	t.Setenv("PAYONCE_DATABASE_FILE", filepath.Join(t.TempDir(), "not mounted"))
	parse(t, "health")
	require.Equal(t, "operator", parse(t, "dlq", "list").DLQ.AdminKey)
	require.ErrorContains(t, parseError(t, "setup"), "PAYONCE_DATABASE_FILE: cannot read the file")
}

func TestASecondProviderWebhookSecretNeedsAFirst(t *testing.T) {
	t.Parallel()
	require.ErrorContains(t, parseError(t, "payment", "--second-provider-webhook-secret=new"), "needs --provider-webhook-secret")
}
