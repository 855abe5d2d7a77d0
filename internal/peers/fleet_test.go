package peers

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"
)

func TestParseEntries(t *testing.T) {
	got, err := ParseEntries(" peers.ci.svc:8484, 10.0.0.7:80\n[fd00::7]:1,")
	if want := []Entry{{"peers.ci.svc", 8484}, {"10.0.0.7", 80}, {"fd00::7", 1}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, bad := range []string{"a", "a:", ":1", "a:0", "a:65536", "a:http", "http://a:1", "a:1/", "fd00::7:1", `"a:1"`, "a:1;b:1"} {
		if got, err := ParseEntries(bad); err == nil {
			t.Errorf("%q gives %v", bad, got)
		}
	}
}

func TestMembersFollowTheName(t *testing.T) {
	ips := func(n int) (all []netip.Addr) {
		for i := range n {
			all = append(all, netip.AddrFrom4([4]byte{127, 0, 0, byte(i + 1)}))
		}
		return all
	}
	answer, failure := ips(0), errors.New("no such host")
	f := New(Config{
		Entries: []Entry{{"peers", 1}, {"again", 1}}, Secret: []byte("s"), Taints: newStore(t), Listen: netip.MustParseAddrPort("127.0.0.1:1"),
		resolve: func(context.Context, string) ([]netip.Addr, error) { return answer, failure },
	})
	f.Close() // so that it calls nobody, and finds no member down
	inCharge := func(members int) (owners []string) {
		t.Helper()
		if f.resolvedAt = time.Now().Add(-resolveEvery); len(f.Members()) != members {
			t.Fatalf("members: %v, want %d", f.Members(), members)
		}
		for key := range 1000 {
			owners = append(owners, f.rank(fmt.Sprint(key))[0])
		}
		return owners
	}
	inCharge(1)
	answer, failure = ips(9), nil
	before := inCharge(9)
	answer = ips(10)
	moved := 0
	for i, owner := range inCharge(10) {
		if owner != before[i] {
			if moved++; owner != "127.0.0.10:1" {
				t.Fatalf("key %d has moved between two old members", i)
			}
		}
	}
	if moved < 60 || moved > 140 {
		t.Errorf("%d of 1000 keys have moved to the tenth member", moved)
	}
	answer, failure = nil, errors.New("timeout")
	inCharge(10)
}

// Each side must check the other: a stranger's own checks may be off.
func TestBothSidesProveTheSecret(t *testing.T) {
	config := func(secret string, checks bool) *tls.Config {
		id := newIdentity([]byte(secret), nil)
		if !checks {
			id.tls.VerifyConnection = nil
		}
		return id.tls
	}
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer ln.Close()
	shake := func(client, server *tls.Config) (clientErr, serverErr error) {
		done := make(chan error)
		go func() {
			conn, err := ln.Accept()
			if err == nil {
				defer conn.Close()
				err = tls.Server(conn, server).Handshake()
			}
			done <- err
		}()
		conn, clientErr := tls.Dial("tcp", ln.Addr().String(), client)
		if clientErr == nil {
			defer conn.Close()
		}
		return clientErr, <-done
	}
	if a, b := shake(config("ours", true), config("ours", true)); a != nil || b != nil {
		t.Errorf("two members: %v, %v", a, b)
	}
	if err, _ := shake(config("ours", true), config("theirs", false)); !errors.Is(err, errOtherSecret) {
		t.Errorf("a stranger that listens: %v", err)
	}
	if _, err := shake(config("theirs", false), config("ours", true)); !errors.Is(err, errOtherSecret) {
		t.Errorf("a stranger that calls: %v", err)
	}
	if _, err := shake(&tls.Config{InsecureSkipVerify: true}, config("ours", true)); err == nil {
		t.Error("a caller without a certificate is let in")
	}
}
