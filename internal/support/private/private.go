// Package private makes the files and folders that hold telemetry, which can have prompts and errors in it.
//
// Only their owner may read them, whatever the umask, unless they lie in a folder
// that someone made for a group. Then that group has the rights that it has to the folder.
package private

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	ownerAll   fs.FileMode = 0o700
	groupRead  fs.FileMode = 0o050
	groupWrite fs.FileMode = 0o020
	groupAll   fs.FileMode = 0o070
	othersAll  fs.FileMode = 0o007
)

// folder is what decides the rights of the things in a folder. The zero value shares nothing.
type folder struct {
	mode         fs.FileMode
	owner, group int
	hasACL       bool
}

func inspect(path string) folder {
	info, err := os.Stat(path)
	if err != nil {
		return folder{}
	}
	ids := info.Sys().(*syscall.Stat_t)
	aclBytes, _ := unix.Getxattr(path, "system.posix_acl_default", nil) // It fails if there is none.
	return folder{info.Mode(), int(ids.Uid), int(ids.Gid), aclBytes > 0}
}

// isSetUpForGroup reports whether a folder has a mode, an ACL or a group that a plain mkdir does not give,
// and so was set up for a group. A sticky folder that all may write, such as /tmp, never is.
func (f folder) isSetUpForGroup() bool {
	setUp := f.mode&fs.ModeSetgid != 0 || f.hasACL || f.mode&(groupWrite|othersAll) == groupWrite
	return f.mode&groupRead == groupRead && !f.isPublic() && (setUp || f.hasChosenGroup())
}

// isForGroup is the weaker test for a folder that the user named: it also passes if its group may write, or others have no rights.
func (f folder) isForGroup() bool {
	unusual := f.mode&groupWrite != 0 || f.mode&othersAll == 0
	return f.isSetUpForGroup() || unusual && f.mode&groupRead == groupRead && !f.isPublic()
}

// hasChosenGroup reports whether the folder's group is the usual one of neither its owner nor this user.
// The process's own group would not do, since sudo and newgrp change it.
func (f folder) hasChosenGroup() bool {
	owners, known := usualGroup(f.owner)
	own, _ := usualGroup(os.Geteuid())
	return known && f.group != owners && f.group != own
}

// usualGroups caches each user's primary group, so that a cluster's directory service is not asked for each file.
var usualGroups sync.Map

func usualGroup(uid int) (gid int, known bool) {
	found, asked := usualGroups.Load(uid)
	if !asked {
		found = ""
		if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
			found = account.Gid
		}
		usualGroups.Store(uid, found)
	}
	if gid, err := strconv.Atoi(found.(string)); err == nil {
		return gid, true
	}
	// In a container the user often has no account.
	return os.Getegid(), uid == os.Geteuid()
}

func (f folder) isPublic() bool {
	return f.mode&(fs.ModeSticky|fs.ModeSetgid|othersAll) == fs.ModeSticky|othersAll
}

// grant sets the rights of a file or a folder in this one. Where that fails, as for
// another member's file or on a disk that has no modes, they stay as they are.
func (f folder) grant(file *os.File, shared bool) {
	info, err := file.Stat()
	if err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return
	}
	// What sudo writes must still be readable by the server that owns the folder.
	if os.Geteuid() == 0 && f.owner != 0 {
		_ = file.Chown(f.owner, -1)
	}
	mode := info.Mode() & ownerAll
	if shared && (file.Chown(-1, f.group) == nil || f.hasACL) {
		mode |= f.mode&groupAll | fs.ModeSetgid
	}
	if !info.IsDir() {
		mode &= 0o666
	}
	_ = file.Chmod(mode)
}

func (f folder) grantPath(path string, shared bool) {
	if file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0); err == nil {
		f.grant(file, shared)
		file.Close()
	}
}

// OpenFile is os.OpenFile, with the rights that the file's folder calls for if flag has os.O_CREATE.
func OpenFile(path string, flag int) (*os.File, error) {
	if flag&os.O_CREATE == 0 {
		return os.OpenFile(path, flag, 0)
	}
	// Another member of the group could have put a link there.
	file, err := os.OpenFile(path, flag|syscall.O_NOFOLLOW, 0o600)
	if err == nil {
		within := inspect(filepath.Dir(path))
		within.grant(file, within.isForGroup())
	}
	return file, err
}

// WriteFile is os.WriteFile, with the rights that the file's folder calls for.
func WriteFile(path string, content []byte) error {
	file, err := OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

// MakeFolder makes a folder that the user named, and those above it. One that exists is left as it is.
func MakeFolder(path string) error {
	path = filepath.Clean(path)
	above := filepath.Dir(path)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || above == path {
		return os.MkdirAll(path, 0o700)
	}
	if err := MakeFolder(above); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	if within := inspect(above); within.isSetUpForGroup() {
		within.grantPath(path, true)
	}
	return nil
}

// Mkdir is os.Mkdir, for a part of a folder that the user named.
func Mkdir(path string) error {
	err := os.Mkdir(path, 0o700)
	if err == nil {
		Correct(path)
	}
	return err
}

// Correct gives a file or a folder the rights that it would get if it were made now. It follows no link.
func Correct(path string) {
	within := inspect(filepath.Dir(path))
	within.grantPath(path, within.isForGroup())
}

// CloseFolder keeps others out of a folder that steplens chose by itself, unless someone has since given it to a group.
func CloseFolder(path string) {
	f, above := inspect(path), inspect(filepath.Dir(path))
	given := f.mode&groupWrite != 0 || f.mode&^above.mode&fs.ModeSetgid != 0 || f.hasACL && !above.hasACL ||
		f.group != above.group && f.hasChosenGroup()
	if f.mode&(groupAll|othersAll) != 0 && !given {
		_ = os.Chmod(path, f.mode&ownerAll) // It may be on a disk that cannot be written.
	}
}

// CheckWritable fails unless a file can be written in the folder now. A full disk or quota shows only that way.
func CheckWritable(path string) error {
	probe, err := os.CreateTemp(path, ".steplens-probe-")
	if err != nil {
		return err
	}
	defer probe.Close()
	if err := os.Remove(probe.Name()); err != nil {
		return err
	}
	if _, err := probe.Write(make([]byte, 4096)); err != nil {
		return err
	}
	return probe.Sync()
}
