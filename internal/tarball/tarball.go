// Package tarball carries a file or directory tree as a tar stream, to and from a guest that is not trusted. It imports
// nothing else of Drover's.
package tarball

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Pack writes the tree at source under this name. A link at its top is followed, and those inside it are kept.
func Pack(w io.Writer, source, name string) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	err = filepath.WalkDir(source, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return add(archive, file, path.Join(name, strings.TrimPrefix(file, source)), entry)
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func add(archive *tar.Writer, file, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	var target string
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err = os.Readlink(file)
	} else if !info.IsDir() && !info.Mode().IsRegular() {
		err = notCopied(file)
	}
	if err != nil {
		return err
	}
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	header.Name, header.Uid, header.Gid, header.Uname, header.Gname = name, 0, 0, "", ""
	if err := archive.WriteHeader(header); err != nil || !info.Mode().IsRegular() {
		return err
	}
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(archive, f)
	return err
}

func notCopied(name string) error {
	return fmt.Errorf("%.200q is not a file, a directory or a link, and cannot be copied", name)
}

// Unpack writes a stream that holds the tree name, and nothing else, into dir. No entry or link leads it out of there.
func Unpack(r io.Reader, dir, name string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		entry := path.Clean(header.Name)
		if entry != name && !strings.HasPrefix(entry, name+"/") {
			return fmt.Errorf("the guest sent %.200q, which was not asked for", header.Name)
		}
		if entry == name && header.Typeflag == tar.TypeSymlink {
			// It would lead to a file of this host, which a copy back would send to the guest.
			return fmt.Errorf("the guest sent a link in place of %.200q", name)
		}
		if err := extract(root, entry, header, archive); err != nil {
			return err
		}
	}
}

func extract(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	mode := fs.FileMode(header.Mode).Perm()
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(name, mode|0o700)
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, name)
	case tar.TypeLink:
		return root.Link(header.Linkname, name)
	case tar.TypeReg:
		f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, content)
		return errors.Join(err, f.Close(), root.Chtimes(name, header.ModTime, header.ModTime))
	}
	return notCopied(name)
}
