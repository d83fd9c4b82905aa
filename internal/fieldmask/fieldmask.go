// Package fieldmask reads a field mask in either of the spellings that Google
// APIs use and writes it in both.
package fieldmask

import (
	"fmt"
	"strings"
)

const (
	// maxLength bounds each spelling: servers commonly refuse more than 8 KiB of headers.
	maxLength = 8 << 10
	maxDepth  = 32
)

// Mask is a parsed field mask.
type Mask struct {
	// Nested is the form of the fields query parameter: results(parent,content).
	Nested string
	// Paths is the form of x-goog-fieldmask: results.parent,results.content.
	Paths string
}

// Parse reads comma-separated paths, whose steps are joined by dots or slashes
// and may end in a list in parentheses. It ignores space between names.
func Parse(text string) (*Mask, error) {
	if len(text) > maxLength {
		return nil, errTooLong
	}
	p := parser{text: text}
	var root field
	if err := p.list(&root, 0); err != nil {
		return nil, err
	}
	if p.skipSpace(); p.at < len(text) {
		return nil, p.expected("a comma or the end")
	}
	var nested, paths strings.Builder
	root.writeNested(&nested)
	root.writePaths(&paths, "")
	if paths.Len() > maxLength || nested.Len() > maxLength {
		return nil, errTooLong
	}
	return &Mask{Nested: nested.String(), Paths: paths.String()}, nil
}

var errTooLong = fmt.Errorf("the field mask is longer than %d bytes when written out", maxLength)

type field struct {
	name     string
	children []*field
	// whole is set when the field itself was asked for, which covers its children.
	whole bool
}

func (f *field) child(name string) *field {
	for _, c := range f.children {
		if c.name == name {
			return c
		}
	}
	c := &field{name: name}
	f.children = append(f.children, c)
	return c
}

func (f *field) writeNested(out *strings.Builder) {
	for i, c := range f.children {
		if i > 0 {
			out.WriteByte(',')
		}
		out.WriteString(c.name)
		if !c.whole {
			out.WriteByte('(')
			c.writeNested(out)
			out.WriteByte(')')
		}
	}
}

func (f *field) writePaths(out *strings.Builder, prefix string) {
	for _, c := range f.children {
		switch {
		case out.Len() > maxLength:
			return
		case !c.whole:
			c.writePaths(out, prefix+c.name+".")
		case out.Len() > 0:
			out.WriteString("," + prefix + c.name)
		default:
			out.WriteString(prefix + c.name)
		}
	}
}

type parser struct {
	text string
	at   int
}

func (p *parser) list(parent *field, depth int) error {
	for {
		if err := p.path(parent, depth); err != nil {
			return err
		}
		if !p.accept(",") {
			return nil
		}
	}
}

func (p *parser) path(parent *field, depth int) error {
	if depth == maxDepth {
		return fmt.Errorf("the field mask nests deeper than %d levels", maxDepth)
	}
	name := p.name()
	if name == "" {
		return p.expected("a field name")
	}
	f := parent.child(name)
	switch {
	case p.accept("./"):
		return p.path(f, depth+1)
	case p.accept("("):
		if err := p.list(f, depth+1); err != nil {
			return err
		}
		if !p.accept(")") {
			return p.expected("a comma or a closing parenthesis")
		}
	default:
		f.whole = true
	}
	return nil
}

func (p *parser) name() string {
	if p.accept("*") {
		return "*"
	}
	start := p.at
	for p.at < len(p.text) && isNameByte(p.text[p.at]) {
		p.at++
	}
	return p.text[start:p.at]
}

func isNameByte(b byte) bool {
	return b == '_' || b == '-' || '0' <= b && b <= '9' || 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z'
}

func (p *parser) skipSpace() {
	p.at = len(p.text) - len(strings.TrimLeft(p.text[p.at:], " \t\r\n"))
}

// accept consumes the next character if it is one of chars.
func (p *parser) accept(chars string) bool {
	p.skipSpace()
	found := p.at < len(p.text) && strings.IndexByte(chars, p.text[p.at]) >= 0
	if found {
		p.at++
	}
	return found
}

func (p *parser) expected(what string) error {
	return fmt.Errorf("the field mask %q needs %s at byte %d", p.text, what, p.at)
}
