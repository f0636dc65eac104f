package tests

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/mcpvisor/mcpvisor/internal/apifile"
)

func TestAPIIsAsRecorded(t *testing.T) {
	out, err := exec.Command("go", "list", "-f", "{{if ne .Name `main`}}{{.ImportPath}}{{end}}", module+"...").Output()
	must(t, err)
	var public []string
	for path := range strings.FieldsSeq(string(out)) {
		if !regexp.MustCompile(`/(internal|tests)\b`).MatchString(path) {
			public = append(public, path)
		}
	}
	out, err = exec.Command("go", append([]string{"list", "-export", "-f", "{{.Export}}"}, public...)...).Output()
	must(t, err)
	var lines []string
	for i, file := range strings.Split(strings.TrimSpace(string(out)), "\n") {
		pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(string) (io.ReadCloser, error) { return os.Open(strings.TrimSpace(file)) }).Import(public[i])
		must(t, err)
		lines = append(lines, surfaceOf(pkg)...)
	}
	apifile.Check(t, "../api/go.txt", lines)
}

// surfaceOf returns a line for each thing in a package that a program can rely on.
func surfaceOf(pkg *types.Package) (lines []string) {
	add := func(format string, args ...any) {
		for i, arg := range args {
			if typ, ok := arg.(types.Type); ok {
				args[i] = types.TypeString(unnamed(typ), func(p *types.Package) string {
					if strings.HasPrefix(p.Path(), module+"internal/") {
						return "<internal>"
					}
					return p.Name()
				})
			}
		}
		// No program outside the module can use what takes an internal type.
		if line := fmt.Sprintf(format, args...); !strings.Contains(line, "<internal>") {
			lines = append(lines, strings.TrimPrefix(pkg.Path(), module)+": "+line)
		}
	}
	for _, name := range pkg.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch o := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			add("const %s %s = %s", name, o.Type(), o.Val().ExactString())
		case *types.Var:
			add("var %s %s", name, o.Type())
		case *types.Func:
			add("%s %s", name, o.Type())
		case *types.TypeName:
			describeType(o, add)
		}
	}
	return lines
}

func describeType(o *types.TypeName, add func(string, ...any)) {
	name := o.Name()
	switch u := o.Type().Underlying().(type) {
	case *types.Struct:
		add("type %s struct", name)
		for i := range u.NumFields() {
			if f := u.Field(i); f.Exported() {
				add("%s.%s %s%s", name, f.Name(), f.Type(), strings.TrimSuffix(" json:"+reflect.StructTag(u.Tag(i)).Get("json"), " json:"))
			}
		}
	case *types.Interface:
		// A method added to it would break every implementation, so their number is recorded too.
		add("type %s interface of %d", name, u.NumMethods())
	default:
		add("type %s %s", name, u)
	}
	for receiver, typ := range map[string]types.Type{name: o.Type(), "*" + name: types.NewPointer(o.Type())} {
		for m := range types.NewMethodSet(typ).Methods() {
			if m.Obj().Exported() && (receiver == name || types.NewMethodSet(o.Type()).Lookup(o.Pkg(), m.Obj().Name()) == nil) {
				add("(%s).%s %s", receiver, m.Obj().Name(), m.Type())
			}
		}
	}
}

// unnamed returns a function's type without the names of its parameters, which may change.
func unnamed(typ types.Type) types.Type {
	f, ok := typ.(*types.Signature)
	if !ok {
		return typ
	}
	bare := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(token.NoPos, nil, "", unnamed(v.Type())))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, bare(f.Params()), bare(f.Results()), f.Variadic())
}
