package main

import (
	"context"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
)

func newParser(ctx context.Context, commands *cli) (*kong.Kong, error) {
	for _, part := range optionalParts() {
		commands.Optional = append(commands.Optional, part.command())
		commands.Demo.Optional = append(commands.Demo.Optional, part)
	}
	return kong.New(commands,
		kong.Name(name),
		kong.Description("A payment pipeline on Kafka that loses no order and charges none twice. Start with: "+name+" demo"),
		kong.DefaultEnvars(strings.ToUpper(name)),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
		kong.PostBuild(func(k *kong.Kong) error { return addSecretFileFlags(k.Model) }),
		kong.PostBuild(func(k *kong.Kong) error { return tidyEnvironment(k.Model) }),
		kong.WithBeforeResolve(readSecretFiles),
		kong.KindMapper(reflect.Int, kong.MapperFunc(decimal)),
		kong.KindMapper(reflect.Int64, kong.MapperFunc(decimal)),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Vars{"version": name + " " + buildVersion()},
	)
}

// decimal replaces kong's reading of whole numbers, which takes 010 for 8.
func decimal(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("int")
	if err != nil {
		return err
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(token.String(), "_", ""), 10, target.Type().Bits())
	if err != nil {
		return fmt.Errorf("expected a whole number, such as 1000, but got %q", token)
	}
	target.SetInt(n)
	return nil
}
