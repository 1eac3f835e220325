package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

// findPrograms returns the directory that has initdb and postgres. Debian keeps them off the PATH.
func findPrograms() (string, error) {
	for _, name := range []string{"/usr/lib/postgresql/15/bin/initdb", "initdb"} {
		if path, err := exec.LookPath(name); err == nil {
			return filepath.Dir(path), nil
		}
	}
	return "", errors.New("PostgreSQL is missing: install Debian's postgresql-15, or put initdb and postgres on the PATH")
}

// A server is a throwaway PostgreSQL on loopback.
type server struct {
	url      string
	programs string
	dir      string
	owner    *syscall.Credential // This is nil for the current user.

	process *os.Process
	exited  chan struct{}
	log     bytes.Buffer // Read this only once the process has exited.
}

// startServer returns a server that accepts the given number of connections.
func startServer(ctx context.Context, connections int) (*server, error) {
	programs, err := findPrograms()
	if err != nil {
		return nil, err
	}
	owner, err := unprivilegedOwner()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "executor-postgres-")
	if err != nil {
		return nil, err
	}
	s := &server{programs: programs, dir: dir, owner: owner, exited: make(chan struct{})}
	password := rand.Text() // Other users of the machine can reach loopback too.
	if err = s.initialize(password); err == nil {
		err = s.launch(ctx, password, connections)
	}
	if err != nil {
		return nil, errors.Join(err, s.remove())
	}
	return s, nil
}

// unprivilegedOwner returns the user to run as in place of root, whom PostgreSQL refuses.
func unprivilegedOwner() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, fmt.Errorf("PostgreSQL does not run as root: %w", err)
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

func (s *server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.programs, program), append(args, "-D", "data")...)
	cmd.Dir = s.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.owner}
	return cmd
}

func (s *server) initialize(password string) error {
	passwordFile := filepath.Join(s.dir, "password")
	if err := os.WriteFile(passwordFile, []byte(password), 0o600); err != nil {
		return err
	}
	if s.owner != nil {
		uid, gid := int(s.owner.Uid), int(s.owner.Gid)
		if err := errors.Join(os.Chown(s.dir, uid, gid), os.Chown(passwordFile, uid, gid)); err != nil {
			return err
		}
	}
	initdb := s.command("initdb", "--username=bench", "--pwfile=password", "--auth=scram-sha-256", "--no-locale", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb in %s: %w\n%s", s.dir, err, out)
	}
	return nil
}

func (s *server) launch(ctx context.Context, password string, connections int) error {
	port, err := freePort()
	if err != nil {
		return err
	}
	s.url = fmt.Sprintf("postgres://bench:%s@127.0.0.1:%d/postgres?sslmode=disable", password, port)
	cmd := s.command("postgres",
		"--listen_addresses=127.0.0.1", "--port="+strconv.Itoa(port), "--unix_socket_directories=",
		"--max_connections="+strconv.Itoa(connections+10),
		// The disk and background work would add noise that has nothing to do with the pool.
		"--fsync=off", "--autovacuum=off",
		// Scanning the small table would make each serializable transaction conflict with every other.
		"--enable_seqscan=off",
		// Logging each conflict would count against the pools that cause many.
		"--log_min_messages=fatal",
	)
	cmd.Stderr = &s.log
	if err := cmd.Start(); err != nil {
		return err
	}
	s.process = cmd.Process
	go func() {
		defer close(s.exited)
		_ = cmd.Wait() // The log says more than the exit status.
	}()
	return s.awaitReady(ctx)
}

func freePort() (int, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port, nil
}

func (s *server) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		conn, err := pgx.Connect(ctx, s.url)
		if err == nil {
			return conn.Close(ctx)
		}
		select {
		case <-s.exited:
			return fmt.Errorf("postgres exited:\n%s", &s.log)
		case <-ctx.Done():
			return fmt.Errorf("waiting for postgres: %w", err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// remove stops the server and deletes its files.
func (s *server) remove() error {
	if s.process != nil {
		_ = s.process.Signal(syscall.SIGQUIT) // Ctrl-C may have ended it already.
		<-s.exited
	}
	return os.RemoveAll(s.dir)
}
