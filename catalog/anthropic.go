package catalog

import "maps"

// Each fold copies the keywords gathered so far, so a bound keeps the cost linear.
const maxFolds = 64

// forAnthropic folds into the root its allOf, and an anyOf or oneOf that offers no choice.
func forAnthropic(root object, size int) object {
	if among(root, combinators...) == nil {
		return root
	}
	s := surveyOf(root)
	if s.scoped {
		return root
	}
	f := folder{newInliner(root, size), s.crossed, maxFolds}
	return f.flatten(root)
}

type folder struct {
	inliner *inliner
	crossed map[string]bool
	folds   int // left
}

func (f *folder) flatten(node object) object {
	for _, keyword := range combinators {
		branches := listOf(node[keyword])
		if f.crossed[keyword] || len(branches) == 0 || (keyword != "allOf" && len(branches) > 1) {
			continue
		}
		rest := maps.Clone(node)
		delete(rest, keyword)
		if folded, ok := f.fold(rest, branches); ok {
			node = folded
		}
	}
	return node
}

func (f *folder) fold(node object, branches []any) (object, bool) {
	for _, each := range branches {
		if allowsAll(each) {
			continue
		}
		branch, ok := each.(object)
		if f.folds--; !ok || f.folds < 0 {
			return nil, false
		}
		if has(branch, "$ref") {
			f.inliner.inline(branch, 0)
		}
		if node, ok = conjoin(node, f.flatten(branch)); !ok {
			return nil, false
		}
	}
	return node, true
}
