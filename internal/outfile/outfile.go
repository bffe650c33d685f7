// Package outfile writes to a path that a user named. A file is replaced whole or not at all, and keeps its permissions
// and the symbolic links that lead to it. A pipe, a device or a name such as /dev/stdout is written in place.
package outfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's own limit on a chain of symbolic links.
const maxLinks = 40

// target is where a path leads.
type target struct {
	path   string // with every link followed
	stream bool   // not a regular file, so it cannot be replaced
	fd     int    // the descriptor of ours that the path names, or -1
}

// Write stores what fill writes at path. If anything fails, an existing file is as it was.
func Write(path string, fill func(io.Writer) error) error {
	return write(path, fill, true)
}

// WriteQuickly is Write for a file that must be in place before this process is killed. It does not wait for the disk,
// which can take seconds on a busy one, so a crash of the machine may lose what it wrote.
func WriteQuickly(path string, fill func(io.Writer) error) error {
	return write(path, fill, false)
}

func write(path string, fill func(io.Writer) error, waitForDisk bool) error {
	t, err := resolve(path)
	switch {
	case err != nil:
	case t.stream:
		err = t.writeInPlace(fill)
	default:
		err = t.replace(fill, waitForDisk)
	}
	return describe(path, err)
}

// Check reports what would stop Write from starting, and leaves nothing behind.
func Check(path string) error {
	t, err := resolve(path)
	if err != nil || t.stream {
		return describe(path, err)
	}
	pending, err := t.pending()
	if err == nil {
		err = pending.Cleanup()
	}
	return describe(path, err)
}

// IsStream reports whether path names a pipe, a device or an open descriptor.
func IsStream(path string) bool {
	t, err := resolve(path)
	return err == nil && t.stream
}

// resolve follows links by hand, because it must stop at /proc/self/fd and accept a link whose target is yet to be made.
func resolve(path string) (target, error) {
	ownDescriptors, _ := filepath.EvalSymlinks("/proc/self/fd")
	for range maxLinks {
		dir, name := filepath.Split(path)
		if name == "" {
			return target{}, unix.EISDIR
		}
		dir, err := filepath.EvalSymlinks(dir + ".")
		if err != nil {
			return target{}, err
		}
		path = filepath.Join(dir, name)
		info, err := os.Lstat(path)
		if fd, notNumber := strconv.Atoi(name); notNumber == nil && dir == ownDescriptors {
			if err != nil {
				return target{}, unix.EBADF
			}
			return target{path: path, stream: true, fd: fd}, nil
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return target{path: path, fd: -1}, nil
		case err != nil:
			return target{}, err
		case info.IsDir():
			return target{}, unix.EISDIR
		case info.Mode()&fs.ModeSymlink == 0:
			// A rename would get past the file's own permissions, so ask for them here.
			return target{path: path, stream: !info.Mode().IsRegular(), fd: -1}, unix.Access(path, unix.W_OK)
		}
		if path, err = os.Readlink(path); err != nil {
			return target{}, err
		}
		if !strings.HasPrefix(path, "/") {
			path = dir + "/" + path
		}
	}
	return target{}, unix.ELOOP
}

func (t target) pending() (*renameio.PendingFile, error) {
	return renameio.NewPendingFile(t.path, renameio.WithTempDir(filepath.Dir(t.path)),
		renameio.WithPermissions(0o666), renameio.WithExistingPermissions())
}

func (t target) replace(fill func(io.Writer) error, waitForDisk bool) (err error) {
	pending, err := t.pending()
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = pending.Cleanup() // the first error says more
		}
	}()
	if err := buffered(pending, fill); err != nil {
		return err
	}
	if waitForDisk {
		return pending.CloseAtomicallyReplace()
	}
	if err := pending.File.Close(); err != nil {
		return err
	}
	return os.Rename(pending.Name(), t.path)
}

func (t target) writeInPlace(fill func(io.Writer) error) error {
	f, err := t.open()
	if err != nil {
		return err
	}
	return errors.Join(buffered(f, fill), f.Close())
}

// open duplicates a descriptor rather than reopening it, which would lose its offset and fail for a socket.
func (t target) open() (*os.File, error) {
	if t.fd < 0 {
		return os.OpenFile(t.path, os.O_WRONLY, 0)
	}
	fd, err := unix.FcntlInt(uintptr(t.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), t.path), nil
}

func buffered(w io.Writer, fill func(io.Writer) error) error {
	b := bufio.NewWriterSize(w, 64<<10)
	if err := fill(b); err != nil {
		return err
	}
	return b.Flush()
}

// describe names the user's path in place of the temporary file's, and adds the remedy.
func describe(path string, err error) error {
	if err == nil {
		return nil
	}
	var errno unix.Errno
	if errors.As(err, &errno) {
		err = errno
	}
	remedy := ""
	switch errno {
	case unix.ENOENT:
		remedy = "; create its folder first"
	case unix.EISDIR:
		remedy = "; name a file, such as report.json"
	case unix.EACCES, unix.EPERM, unix.EROFS:
		remedy = "; both the file and its folder must be writable"
	case unix.ENOSPC, unix.EDQUOT, unix.EFBIG:
		remedy = "; free some space or choose another disk"
	}
	return fmt.Errorf("cannot write %q: %w%s", path, err, remedy)
}
