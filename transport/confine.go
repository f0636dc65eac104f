package transport

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/mcpvisor/mcpvisor/internal/proc"
)

// A Confinement limits which programs run as servers, and where. It guards
// against a wrong or tampered description. It is not a sandbox: the program,
// once started, can do all that the host can.
type Confinement struct {
	// Roots are the directories that the command and the working directory must
	// lie in, once symbolic links are followed. With none, they may lie anywhere.
	Roots []string
	// DataDir is created for the server, open to its owner alone, and named to it in
	// MCP_DATA_DIR. It is the working directory unless Dir says otherwise. It must
	// not be a symbolic link, and must lie in Roots if there are any. A keyed
	// session with a process of its own gets a directory of its own inside it.
	DataDir string
}

func (c Confinement) checked() (Confinement, error) {
	for i, root := range c.Roots {
		if !filepath.IsAbs(root) {
			return c, fmt.Errorf("Confine.Roots[%d] is not an absolute path", i)
		}
	}
	if c.DataDir != "" && !filepath.IsAbs(c.DataDir) {
		return c, errors.New("Confine.DataDir is not an absolute path")
	}
	if c.Roots = slices.Clone(c.Roots); c.DataDir != "" {
		c.DataDir = filepath.Clean(c.DataDir)
	}
	return c, nil
}

func (c Confinement) forKey(key string) Confinement {
	if c.DataDir != "" && key != "" {
		// Users keep data there, so the name may never change.
		c.DataDir = filepath.Join(c.DataDir, fmt.Sprintf("key-%.16x", sha256.Sum256([]byte(key))))
	}
	return c
}

// apply checks a process that is about to start, and pins it to what was checked.
func (c Confinement) apply(spec *proc.Spec) (err error) {
	if c.DataDir != "" {
		if err := c.makeDataDir(); err != nil {
			return fmt.Errorf("Confine.DataDir: %w", err)
		}
		spec.Dir, spec.Env = cmp.Or(spec.Dir, c.DataDir), append(spec.Env, "MCP_DATA_DIR="+c.DataDir)
	}
	if len(c.Roots) == 0 {
		return nil
	}
	if spec.Dir, err = c.resolve("the working directory", cmp.Or(spec.Dir, ".")); err != nil {
		return err
	}
	// The command keeps its own name, since many programs act on it.
	if spec.Command, err = proc.LookPath(*spec); err == nil {
		_, err = c.resolve("the command", spec.Command)
	}
	return err
}

func (c Confinement) makeDataDir() error {
	dir := c.DataDir
	// Nothing is created before the part that exists is known to lie in the roots.
	existing := dir
	for _, err := os.Lstat(existing); err != nil && existing != filepath.Dir(existing); _, err = os.Lstat(existing) {
		existing = filepath.Dir(existing)
	}
	if _, err := c.resolve("it", existing); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	switch info, err := os.Lstat(dir); {
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%q is a symbolic link", dir)
	case runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0:
		return fmt.Errorf("%q is open to others: chmod it to 700, or name a new one", dir)
	}
	return nil
}

// resolve returns where a path really leads, if that is in one of the roots.
func (c Confinement) resolve(what, path string) (string, error) {
	target, err := realPath(path)
	if err != nil {
		return "", fmt.Errorf("%s: %w", what, err)
	}
	if len(c.Roots) > 0 && !slices.ContainsFunc(c.Roots, func(root string) bool {
		root, err := realPath(root)
		inside, relErr := filepath.Rel(root, target)
		return err == nil && relErr == nil && filepath.IsLocal(inside)
	}) {
		return "", fmt.Errorf("%s leads to %q, which is outside Confine.Roots", what, target)
	}
	return target, nil
}

// realPath follows links before it cleans, since "link/.." is not ".".
func realPath(path string) (string, error) {
	if !filepath.IsAbs(path) {
		wd, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = wd + string(filepath.Separator) + path
	}
	return filepath.EvalSymlinks(path)
}
