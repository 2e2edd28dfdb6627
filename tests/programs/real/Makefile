# Builds words.cpp as PARTS units and a main, runs the result, and prints the program's digest.
PARTS := 2
source := $(dir $(lastword $(MAKEFILE_LIST)))words.cpp
objects := $(patsubst %,part%.o,$(shell seq $(PARTS)))

report: words
	./words
	sha256sum words

words: main.o $(objects)
	g++ -o $@ $^

main.o:
	echo 'int main() {}' | g++ -x c++ -c -o $@ -

part%.o: $(source)
	g++ $(FLAGS) -DPART=$* -c -o $@ $<
