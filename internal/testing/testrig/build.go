package testrig

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

const module = "github.com/taenv/taenv"

var (
	// Builds use the folder and variables that the process started with, whatever a test changes later.
	startDir, _ = os.Getwd()
	startEnv    = os.Environ()
	prebuilt    = os.Getenv("TA_TEST_BIN")

	builds sync.Map // package -> func() (string, error)
)

// Build returns the executable of a main package of this module, such as "cmd/ta-launch". It is built once per
// test process, or taken from the folder TA_TEST_BIN if that is set.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	if prebuilt != "" {
		exe, err := filepath.Abs(filepath.Join(prebuilt, path.Base(pkg)))
		check(t, err)
		_, err = os.Stat(exe)
		check(t, err)
		return exe
	}
	goTool := needTool(t, "go")
	once, _ := builds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) { return goBuild(goTool, pkg) }))
	exe, err := once.(func() (string, error))()
	check(t, err)
	return exe
}

// goBuild keeps one executable for each checkout and package, which go build leaves alone while it is up to date.
func goBuild(goTool, pkg string) (string, error) {
	goMod, err := output(startDir, goTool, "env", "GOMOD")
	if err != nil {
		return "", err
	}
	dir, unlock, err := lockCache([]byte(goMod + pkg))
	if err != nil {
		return "", err
	}
	defer unlock()
	exe := filepath.Join(dir, path.Base(pkg))
	_, err = output(startDir, goTool, "build", "-buildvcs=false", "-o", exe, path.Join(module, pkg))
	return exe, err
}

// SharedLibrary compiles every .c file of sources into a library named soname, and returns the folder that holds it.
// The folder is shared with other tests and must not be changed.
func SharedLibrary(t testing.TB, soname string, sources fs.FS, flags ...string) (dir string) {
	t.Helper()
	flags = slices.Concat([]string{"-shared", "-fPIC", "-Wl,-soname," + soname}, flags)
	return filepath.Dir(compile(t, cCompiler(t), soname, sources, flags))
}

// Program compiles every .c file of sources into an executable called name, and returns its path.
func Program(t testing.TB, name string, sources fs.FS, flags ...string) string {
	t.Helper()
	return compile(t, cCompiler(t), name, sources, flags)
}

func cCompiler(t testing.TB) []string {
	t.Helper()
	return []string{needTool(t, cmp.Or(lookTool("cc"), "gcc"))}
}

// compile returns the cached result for this compiler, these sources and these flags, making it if need be.
func compile(t testing.TB, compiler []string, name string, sources fs.FS, flags []string) string {
	t.Helper()
	installed, err := os.Stat(compiler[len(compiler)-1])
	check(t, err)
	toolchain := fmt.Sprintf("%s %q %d", runtime.GOARCH, compiler, installed.ModTime().Unix())
	key := fmt.Appendf(nil, "%s %q %q", toolchain, name, flags)
	var units []string
	check(t, fs.WalkDir(sources, ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if strings.HasSuffix(file, ".c") {
			units = append(units, file)
		}
		text, err := fs.ReadFile(sources, file)
		key = fmt.Appendf(key, " %q %q", file, text)
		return err
	}))

	dir, unlock, err := lockCache(key)
	check(t, err)
	defer unlock()
	result := filepath.Join(dir, name)
	if _, err := os.Stat(result); err == nil {
		return result
	}
	work := scratch(t)
	check(t, os.CopyFS(work, sources))
	command := slices.Concat(compiler, []string{"-O2", "-Wall", "-pthread"})
	if len(units) > 1 {
		for i, unit := range units {
			units[i] = object(t, work, toolchain, command, unit, flags)
		}
	}
	produce(t, work, result, slices.Concat(command, units, flags))
	return result
}

// object returns the cached object file of one unit in the folder work. It is found by the unit's preprocessed text, so the
// variants of a fake share every unit in which they do not differ.
func object(t testing.TB, work, toolchain string, command []string, unit string, flags []string) string {
	t.Helper()
	text, err := output(work, slices.Concat(command, []string{"-E", unit}, flags)...)
	check(t, err)
	options := slices.DeleteFunc(slices.Clone(flags), func(flag string) bool { return strings.HasPrefix(flag, "-D") })
	dir, unlock, err := lockCache(fmt.Appendf(nil, "%s %q %s", toolchain, options, text))
	check(t, err)
	defer unlock()
	result := filepath.Join(dir, "unit.o")
	if _, err := os.Stat(result); err != nil {
		produce(t, work, result, slices.Concat(command, []string{"-c", unit}, flags))
	}
	return result
}

// produce runs a compiler in the folder work. The file result appears only once it is complete.
func produce(t testing.TB, work, result string, command []string) {
	t.Helper()
	partial := result + ".partial"
	_, err := output(work, append(command, "-o", partial)...)
	check(t, err)
	check(t, os.Rename(partial, result))
}

// lockCache returns the cache folder for key, locked against other goroutines and processes.
func lockCache(key []byte) (dir string, unlock func(), err error) {
	root, err := cacheRoot()
	if err != nil {
		return "", nil, err
	}
	sum := sha256.Sum256(key)
	dir = filepath.Join(root, fmt.Sprintf("%x", sum[:12]))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return "", nil, err
	}
	for err = unix.EINTR; err == unix.EINTR; { //nolint:errorlint // Flock returns a bare Errno
		err = unix.Flock(int(folder.Fd()), unix.LOCK_EX)
	}
	unlock = func() { _ = folder.Close() }
	if err != nil {
		unlock()
		return "", nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return dir, unlock, nil
}

// cacheRoot is a folder of this user's alone, on the local disk because home folders on clusters may not lock.
var cacheRoot = sync.OnceValues(func() (string, error) {
	root := filepath.Join(os.TempDir(), fmt.Sprintf("taenv-test-%d", os.Geteuid()))
	if err := os.MkdirAll(root, 0o755); err != nil {
		return "", err
	}
	var info unix.Stat_t
	if err := unix.Lstat(root, &info); err != nil || int(info.Uid) != os.Geteuid() {
		return "", fmt.Errorf("%s belongs to another user: set TMPDIR to a folder of your own", root)
	}
	return root, nil
})

// output runs a tool in dir and returns what it printed, which its error includes too.
func output(dir string, argv ...string) (string, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, startEnv
	text, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, text)
	}
	return string(text), nil
}
