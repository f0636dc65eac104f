package text

// Match reports whether s matches a pattern in which * stands for any run of
// characters and ? for any one. Unlike in a file name, a slash is not special.
func Match(pattern, s string) bool {
	p, name := []rune(pattern), []rune(s)
	i, j := 0, 0
	star, resume := -1, 0
	for j < len(name) {
		switch {
		case i < len(p) && p[i] == '*':
			star, resume = i, j
			i++
		case i < len(p) && (p[i] == '?' || p[i] == name[j]):
			i, j = i+1, j+1
		case star >= 0:
			resume++
			i, j = star+1, resume
		default:
			return false
		}
	}
	for i < len(p) && p[i] == '*' {
		i++
	}
	return i == len(p)
}
