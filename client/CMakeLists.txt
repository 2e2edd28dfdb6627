add_subdirectory(store)
add_subdirectory(pager)
add_subdirectory(daemon)
